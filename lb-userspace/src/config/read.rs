//! From text to the file's types, going on past each flaw to find the next.

use std::mem;

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use serde_yaml::{Mapping, Value};

use super::{
    file::File,
    problem::{Flaw, Place, Report, Step, abridged},
    size, spelling,
    values::{List, closest},
};

const QUOTE_IPV6: &str =
    "put quotes around an IPv6 address with a port, as in \"[2001:db8::1]:80\"";

/// The document with its merges applied, or the line where it stops being YAML.
pub fn document(text: &str) -> Result<Value, (usize, Flaw)> {
    size::check(text)?;
    check_spaces(text)?;
    let explain = |error: serde_yaml::Error| {
        let line = error.location().map_or(1, |location| location.line());
        syntax_flaw(text, line, &error.to_string())
    };
    let mut document = serde_yaml::from_str(text).map_err(explain)?;
    spelling::restore(text, &mut document).map_err(explain)?;
    merge(&mut document);
    match &mut document {
        Value::Null => {
            return Err((1, Flaw::new("the file is empty", "give it `interfaces` and `services`")));
        }
        Value::Mapping(top) => {
            top.retain(|key, _| !key.as_str().is_some_and(|key| key.starts_with("x-")));
        }
        _ => {}
    }
    Ok(document)
}

/// Text that is copied from a page may have these where it seems to have spaces. YAML takes them for
/// letters, and its complaints would be about something else.
fn check_spaces(text: &str) -> Result<(), (usize, Flaw)> {
    let is_odd =
        |it: &char| matches!(it, '\u{a0}' | '\u{2000}'..='\u{200b}' | '\u{202f}' | '\u{3000}');
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.is_ascii()) {
        let line = line.trim_start_matches([' ', '-']);
        let after_key = line.trim_start_matches(|it: char| it.is_ascii_alphabetic() || it == '_');
        if let Some(space) =
            after_key.strip_prefix(':').unwrap_or(line).chars().next().filter(is_odd)
        {
            let cause = format!(
                "this line has a non-breaking or other special space, U+{:04X}",
                space as u32
            );
            return Err((number, Flaw::new(cause, "replace each with a plain space")));
        }
    }
    Ok(())
}

/// Applies `<<`. The library's own way loses what the second of two merged mappings merges in turn.
fn merge(value: &mut Value) {
    match value {
        Value::Sequence(items) => items.iter_mut().for_each(merge),
        Value::Mapping(mapping) => {
            if let Some(source) = mapping.remove("<<") {
                absorb(mapping, source);
            }
            mapping.values_mut().for_each(merge);
        }
        _ => {}
    }
}

fn absorb(mapping: &mut Mapping, source: Value) {
    match source {
        Value::Sequence(sources) => sources.into_iter().for_each(|source| absorb(mapping, source)),
        Value::Mapping(mut source) => {
            let further = source.remove("<<");
            for (key, value) in source {
                mapping.entry(key).or_insert(value);
            }
            if let Some(further) = further {
                absorb(mapping, further);
            }
        }
        // It stays, to be refused with its line.
        other => drop(mapping.insert("<<".into(), other)),
    }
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
    } else if culprit.starts_with("```") {
        "remove the lines of backticks, which are Markdown's"
    } else if culprit.contains("]:") {
        QUOTE_IPV6
    } else if message.contains("limit exceeded") {
        "nest less deeply, and use no alias within its own anchor"
    } else if message.contains("control characters") {
        "remove them, or save the file as UTF-8"
    } else if message.contains("anchor") || message.contains("scanning an alias") {
        "define it with `&` further up, or put quotes around text that starts with `*`"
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
                abridged(message.to_owned()).escape_debug().to_string().replace("\\'", "'")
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
    // Each flaw means reading again, so each service is read by itself.
    let services = document.get_mut("services").and_then(Value::as_sequence_mut).map(mem::take);
    let mut file: File = mended(document, &Place::default(), report)?;
    if let Some(services) = services {
        let place = Place::default().key("services");
        let read = |(index, service)| mended(service, &place.index(index), report).flatten();
        file.services = Some(List(services.into_iter().enumerate().map(read).collect()));
    }
    (!report.is_full()).then_some(file)
}

/// Reads the value at `place`, without the parts that are flawed.
fn mended<T: DeserializeOwned>(mut value: Value, place: &Place, report: &mut Report) -> Option<T> {
    while !report.is_full() {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(read) => return Some(read),
            Err(error) => error,
        };
        let steps = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Step::Index(*index)),
            Segment::Map { key } => Some(Step::Key(key.clone())),
            _ => None,
        });
        let steps: Vec<_> = steps.collect();
        let (flaw, meant) = explain(&error.inner().to_string());
        report.add(Place([&place.0[..], &steps].concat()), flaw);
        cut(&mut value, &steps, meant)?;
    }
    None
}

/// Words serde's complaint for users. For a misspelt key it also gives the likely one.
fn explain(message: &str) -> (Flaw, Option<String>) {
    if let Some((cause, mend)) = message.split_once("\n  mend: ") {
        return (Flaw::new(cause, mend), None);
    }
    if message.starts_with("unknown field `<<`") {
        return (
            Flaw::new("`<<` merges only sets of keys", "give it an alias, as in `<<: *web`"),
            None,
        );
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
