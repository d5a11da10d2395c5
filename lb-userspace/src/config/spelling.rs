//! Keeping text as it was typed. YAML reads a bare `1.10` as the number 1.1, and `0x1f` as 31.

use std::fmt;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_yaml::Value;

/// The keys that hold free text, at any depth below them.
const TEXT_KEYS: [&str; 11] = [
    "body",
    "ca_file",
    "expect",
    "host",
    "interfaces",
    "key_file",
    "name",
    "names",
    "path",
    "send",
    "service",
];

/// Reads `text` again beside the `document` that it gave, if that has lost any spelling.
pub fn restore(text: &str, document: &mut Value) -> serde_yaml::Result<()> {
    if !has_lost(document, false) {
        return Ok(());
    }
    Reread { value: document, is_text: false }.deserialize(serde_yaml::Deserializer::from_str(text))
}

fn holds_text(key: &Value) -> bool {
    key.as_str().is_some_and(|key| TEXT_KEYS.contains(&key))
}

fn has_lost(value: &Value, is_text: bool) -> bool {
    match value {
        Value::Number(_) | Value::Bool(_) => is_text,
        Value::Sequence(items) => items.iter().any(|item| has_lost(item, is_text)),
        Value::Mapping(entries) => {
            entries.iter().any(|(key, value)| has_lost(value, is_text || holds_text(key)))
        }
        _ => false,
    }
}

struct Reread<'a> {
    value: &'a mut Value,
    is_text: bool,
}

impl<'de> DeserializeSeed<'de> for Reread<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.value {
            Value::Number(_) | Value::Bool(_) if self.is_text => {
                String::deserialize(deserializer).map(|typed| *self.value = typed.into())
            }
            Value::Sequence(_) | Value::Mapping(_) => deserializer.deserialize_any(self),
            _ => IgnoredAny::deserialize(deserializer).map(drop),
        }
    }
}

impl<'de> Visitor<'de> for Reread<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("what the first reading found")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for value in self.value.as_sequence_mut().into_iter().flatten() {
            items.next_element_seed(Reread { value, is_text: self.is_text })?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        for (key, value) in self.value.as_mapping_mut().into_iter().flatten() {
            entries.next_key::<IgnoredAny>()?;
            entries.next_value_seed(Reread { value, is_text: self.is_text || holds_text(key) })?;
        }
        Ok(())
    }
}
