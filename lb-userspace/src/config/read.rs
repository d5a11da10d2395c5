//! From text to the file's types, going on past each flaw to find the next.

use serde_path_to_error::Segment;
use serde_yaml::Value;

use super::{
    file::File,
    problem::{Flaw, Place, Report, Step},
    values::closest,
};

const DEEPEST: usize = 128;
const QUOTE_IPV6: &str =
    "put quotes around an IPv6 address with a port, as in \"[2001:db8::1]:80\"";

/// The document with its merges applied, or the line where it stops being YAML.
pub fn document(text: &str) -> Result<Value, (usize, Flaw)> {
    if let Some(line) = too_deep(text) {
        return Err((
            line,
            Flaw::new(format!("brackets are nested more than {DEEPEST} deep"), "close them"),
        ));
    }
    match serde_yaml::from_str(text).and_then(merged) {
        Ok(Value::Null) => {
            Err((1, Flaw::new("the file is empty", "give it `interfaces` and `services`")))
        }
        Ok(document) => Ok(document),
        Err(error) => {
            let line = error.location().map_or(1, |location| location.line());
            Err(syntax_flaw(text, line, &error.to_string()))
        }
    }
}

/// The library's time grows with the square of this depth, before it comes to refuse it.
fn too_deep(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let position = text.bytes().position(|byte| {
        depth = (depth + usize::from(b"[{".contains(&byte)))
            .saturating_sub(usize::from(b"]}".contains(&byte)));
        depth > DEEPEST
    })?;
    Some(text[..position].lines().count().max(1))
}

fn merged(mut document: Value) -> serde_yaml::Result<Value> {
    fn has_merge(value: &Value) -> bool {
        value.get("<<").is_some()
            || value.as_mapping().is_some_and(|mapping| mapping.values().any(has_merge))
            || value.as_sequence().is_some_and(|items| items.iter().any(has_merge))
    }
    // Each round applies one level, and what is merged in may have a merge of its own.
    while has_merge(&document) {
        document.apply_merge()?;
    }
    if let Some(top) = document.as_mapping_mut() {
        top.retain(|key, _| !key.as_str().is_some_and(|key| key.starts_with("x-")));
    }
    Ok(document)
}

fn syntax_flaw(text: &str, line: usize, message: &str) -> (usize, Flaw) {
    if let Some(key) = message
        .split_once("duplicate entry with key \"")
        .and_then(|(_, rest)| rest.split('"').next())
    {
        let flaw = Flaw::new(format!("the key {key:?} is repeated"), "keep one of them");
        return (repetition(text, line, key).unwrap_or(line), flaw);
    }
    let culprit = text.lines().nth(line - 1).unwrap_or_default();
    let mend = if culprit.contains('\t') {
        "indent with spaces, not tabs"
    } else if culprit.contains("]:") {
        QUOTE_IPV6
    } else if message.contains("limit exceeded") {
        "nest less deeply, and use fewer aliases"
    } else if message.contains("more than one document") {
        "remove the `---` between the documents"
    } else {
        "check the indentation, brackets and quotes here and on the lines before"
    };
    (
        line,
        Flaw::new(
            format!(
                "this is not valid YAML: {}",
                message.escape_debug().to_string().replace("\\'", "'")
            ),
            mend,
        ),
    )
}

/// The library blames the start of the mapping. This is the line of the key's second appearance.
fn repetition(text: &str, start: usize, key: &str) -> Option<usize> {
    let column = |line: &str| line.len() - line.trim_start_matches([' ', '-']).len();
    let mut lines = (1..).zip(text.lines()).skip(start - 1).peekable();
    let indent = column(lines.peek()?.1);
    let has_key =
        |line: &str| column(line) == indent && line[indent..].split(':').next() == Some(key);
    lines.filter(|(_, line)| has_key(line)).nth(1).map(|(number, _)| number)
}

pub fn typed(mut document: Value, report: &mut Report) -> Option<File> {
    while !report.is_full() {
        let error = match serde_path_to_error::deserialize(&document) {
            Ok(file) => return Some(file),
            Err(error) => error,
        };
        let steps = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Step::Index(*index)),
            Segment::Map { key } => Some(Step::Key(key.clone())),
            _ => None,
        });
        let place = Place(steps.collect());
        let (flaw, meant) = explain(&error.inner().to_string());
        report.add(place.clone(), flaw);
        cut(&mut document, &place.0, meant)?;
    }
    None
}

/// Words serde's complaint for users. For a misspelt key it also gives the likely one.
fn explain(message: &str) -> (Flaw, Option<String>) {
    if let Some((cause, mend)) = message.split_once("\n  mend: ") {
        return (Flaw::new(cause, mend), None);
    }
    if let Some((key, expected)) =
        message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected"))
    {
        let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
        let meant = closest(key, &known);
        let mend = meant.map_or_else(
            || format!("use one of {}", known.join(", ")),
            |key| format!("write `{key}`"),
        );
        return (Flaw::new(format!("unknown key {key:?}"), mend), meant.map(str::to_owned));
    }
    let message = message
        .replace("sequence", "a list")
        .replace("type: map", "type: a set of keys")
        .replace("unit value", "nothing");
    let flaw = match message
        .strip_prefix("invalid type: ")
        .and_then(|rest| rest.rsplit_once(", expected "))
    {
        // Without quotes, YAML reads `[2001:db8::1]:80` as a key and its value.
        Some((_, "field identifier")) => Flaw::new("this is not a key", QUOTE_IPV6),
        Some((found, expected)) => {
            Flaw::new(format!("{found} does not belong here"), format!("write {expected}"))
        }
        None => Flaw::new(message, "compare it with docs/configuration.md"),
    };
    (flaw, None)
}

/// Takes a flawed value out, or moves it to the key that was `meant`. Lists keep their numbering.
fn cut(document: &mut Value, steps: &[Step], meant: Option<String>) -> Option<()> {
    let (last, around) = steps.split_last()?;
    let parent = around.iter().try_fold(document, |value, step| match step {
        Step::Key(key) => value.get_mut(key),
        Step::Index(index) => value.get_mut(index),
    })?;
    match last {
        Step::Index(index) => *parent.get_mut(index).filter(|item| !item.is_null())? = Value::Null,
        Step::Key(key) => {
            let mapping = parent.as_mapping_mut()?;
            let value = mapping.remove(key)?;
            if let Some(meant) = meant {
                mapping.entry(meant.into()).or_insert(value);
            }
        }
    }
    Some(())
}
