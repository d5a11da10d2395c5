//! Refusing a text that would cost too much to read, before the YAML library spends it.

use std::{cell::Cell, fmt};

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, IgnoredAny, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::{Flaw, LARGEST_FILE, file::File};

/// The library's own limit. With brackets, its time to get there grows with the square of the depth.
const DEEPEST: usize = 128;
/// Room for the most backends that a config can have, each with all its keys.
const MOST_VALUES: usize = 2_500_000;
/// Up to here, reading is quick whatever the file is, and gives better messages than a glance.
const SMALL_FILE: usize = 1 << 20;

pub fn check(text: &str) -> Result<(), (usize, Flaw)> {
    let has_alias = skim(text)?;
    if let Some(line) = foreign_start(text).filter(|_| text.len() > SMALL_FILE) {
        let cause = "this large file starts with no key that a config has";
        return Err((
            line,
            Flaw::new(cause, "check that it is the config, and spell the key right"),
        ));
    }
    if has_alias { expand(text) } else { Ok(()) }
}

/// The line of the first word, if that shows the file to be something else, such as a log or a dump.
fn foreign_start(text: &str) -> Option<usize> {
    let lines = text
        .lines()
        .map(|it| it.trim_start_matches("---").trim_start_matches([' ', '\t', '{', '"', '\'']));
    let (number, line) =
        (1..).zip(lines).find(|(_, line)| !line.is_empty() && !line.starts_with(['#', '%']))?;
    let key = line.split([':', ' ', '"', '\'']).next()?;
    let is_free = key.starts_with("x-") || key.starts_with(['<', '&', '!', '?']);
    let alone = serde_yaml::Mapping::from_iter([(key.into(), serde_yaml::Value::Null)]);
    (!is_free && serde_yaml::from_value::<File>(alone.into()).is_err()).then_some(number)
}

/// Counts values and depth by their punctuation, and tells whether there is an alias.
fn skim(text: &str) -> Result<bool, (usize, Flaw)> {
    let bytes = text.as_bytes();
    let ends_word = |at: usize| bytes.get(at).is_none_or(u8::is_ascii_whitespace);
    let (mut values, mut brackets, mut dashes) = (0, 0_usize, 0);
    // Within a bare word, quotes, dashes and stars are only text.
    let (mut in_word, mut has_alias) = (false, false);
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let refuse = move |flaw| Err((super::line_at(bytes, at), flaw));
        match byte {
            b'\n' | b'\r' => (in_word, dashes) = (false, 0),
            b' ' | b'\t' => {}
            b'#' if at == 0 || ends_word(at - 1) => {
                at += text[at..].find(['\n', '\r']).unwrap_or(text.len() - at) - 1;
            }
            b'"' | b'\'' if !in_word => at = closing_quote(bytes, at),
            b'[' | b'{' => (values, brackets, in_word) = (values + 1, brackets + 1, false),
            b']' | b'}' => brackets = brackets.saturating_sub(1),
            b',' if brackets > 0 => (values, in_word) = (values + 1, false),
            b':' if ends_word(at + 1) || !in_word => {
                (values, in_word) = (values + usize::from(brackets == 0), false);
            }
            b'-' | b'?' if !in_word && ends_word(at + 1) => {
                (values, dashes) = (values + 1, dashes + 1);
            }
            _ => {
                has_alias |= byte == b'*';
                in_word = true;
            }
        }
        if brackets > DEEPEST || dashes > DEEPEST {
            let what = if brackets > DEEPEST { "brackets" } else { "lists" };
            let cause = format!("{what} are nested more than {DEEPEST} deep");
            return refuse(Flaw::new(cause, "close them, or check that this is the config"));
        }
        if values > MOST_VALUES {
            let cause = format!("the file has more than {MOST_VALUES} values");
            return refuse(Flaw::new(cause, "check that this is the config"));
        }
        at += 1;
    }
    Ok(has_alias)
}

/// A quote ends with its line at the latest, so that a stray one cannot hide the rest of the file.
fn closing_quote(bytes: &[u8], opening: usize) -> usize {
    let mut at = opening + 1;
    while let Some(&byte) = bytes.get(at).filter(|byte| !b"\r\n".contains(byte)) {
        if byte == bytes[opening] {
            return at;
        }
        at += if byte == b'\\' && bytes[opening] == b'"' { 2 } else { 1 };
    }
    at - 1
}

/// Follows every alias, and builds nothing. The library bounds only how often it jumps, which lets
/// a thousand aliases each repeat a list of a million.
fn expand(text: &str) -> Result<(), (usize, Flaw)> {
    let spent = Cell::new((0, 0));
    let meter = Meter(&spent);
    match meter.deserialize(serde_yaml::Deserializer::from_str(text)) {
        Err(error) if meter.is_over() || error.to_string().contains("repetition limit") => Err((
            error.location().map_or(1, |location| location.line()),
            Flaw::new("aliases repeat so much that the file grows too large", "use fewer aliases"),
        )),
        // Any other flaw is met again when the file is read.
        _ => Ok(()),
    }
}

/// Values, and bytes of text.
#[derive(Clone, Copy)]
struct Meter<'a>(&'a Cell<(usize, usize)>);

impl Meter<'_> {
    fn is_over(self) -> bool {
        let (values, bytes) = self.0.get();
        values > MOST_VALUES || bytes as u64 > LARGEST_FILE
    }

    fn spend<E: Error>(self, values: usize, bytes: usize) -> Result<(), E> {
        self.0.update(|spent| (spent.0 + values, spent.1 + bytes));
        if self.is_over() { Err(E::custom("too large")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for Meter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! free {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Meter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    free!(visit_unit(), visit_bool(bool), visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.spend(0, text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {
            self.spend::<A::Error>(1, 0)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(self, self)?.is_some() {
            self.spend::<A::Error>(1, 0)?;
        }
        Ok(())
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant::<IgnoredAny>()?.1.newtype_variant_seed(self)
    }
}
