//! Finding the lines of values, all in one pass. The YAML library tells positions only in errors, so
//! this walks to each value, raises an error at its first word, notes the line, and walks on.

use std::{cell::Cell, fmt};

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, IgnoredAny, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::problem::{Place, Step};

/// Tells the errors that are raised here from the library's own.
const MARK: &str = "a position";

/// The line of the value at each place, or of the nearest one around it that is written out.
pub fn lines<'a>(text: &str, places: impl Iterator<Item = &'a Place>) -> Vec<usize> {
    let found: Vec<_> = places.map(|place| (&place.0[..], Cell::new(1))).collect();
    let walk = Walk(found.iter().map(|(steps, line)| (*steps, line)).collect());
    _ = walk.deserialize(serde_yaml::Deserializer::from_str(text));
    found.into_iter().map(|(_, line)| line.get()).collect()
}

/// The steps that are left to each place, and its line so far.
struct Walk<'a>(Vec<(&'a [Step], &'a Cell<usize>)>);

impl Walk<'_> {
    fn after(&self, is_taken: impl Fn(&Step) -> bool) -> Self {
        let onward = self.0.iter().filter(|(steps, _)| steps.first().is_some_and(&is_taken));
        Self(onward.map(|&(steps, line)| (&steps[1..], line)).collect())
    }

    /// Takes the line from an error that was raised here, and passes any other on.
    fn note<E: Error>(&self, error: E) -> Result<(), E> {
        let message = error.to_string();
        let (_, position) = message.rsplit_once(MARK).ok_or(error)?;
        let line = position.split(' ').find_map(|word| word.parse().ok()).unwrap_or(1);
        self.0.iter().for_each(|(_, found)| found.set(line));
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.0.is_empty() {
            return deserializer.deserialize_ignored_any(IgnoredAny).map(drop);
        }
        deserializer.deserialize_any(self).or_else(|error| self.note(error))
    }
}

impl<'de> Visitor<'de> for &Walk<'_> {
    type Value = ();

    /// Every single word is unexpected, and so raises the error.
    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(MARK)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0;
        while items.next_element_seed(&self.after(|step| *step == Step::Index(index)))?.is_some() {
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut is_first = true;
        while let Some(mut onward) = entries.next_key_seed(Key { around: self, is_first })? {
            // A way that ends at a key stays there, since the value may start on a later line.
            onward.0.retain(|(steps, _)| !steps.is_empty());
            entries.next_value_seed(&onward)?;
            is_first = false;
        }
        Ok(())
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant::<IgnoredAny>()?.1.newtype_variant_seed(self)
    }
}

/// Gives the ways that lead through a key. The first key also stands for its whole mapping.
struct Key<'a, 'b> {
    around: &'b Walk<'a>,
    is_first: bool,
}

impl<'de, 'a> DeserializeSeed<'de> for Key<'a, '_> {
    type Value = Walk<'a>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Walk<'a>, D::Error> {
        let mut onward = Walk(Vec::new());
        if let Err(error) = deserializer.deserialize_any(Word(&self, &mut onward)) {
            if self.is_first { self.around } else { &onward }.note(error)?;
        }
        Ok(onward)
    }
}

struct Word<'a, 'b>(&'b Key<'a, 'b>, &'b mut Walk<'a>);

impl<'de> Visitor<'de> for Word<'_, '_> {
    type Value = IgnoredAny;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(MARK)
    }

    /// A key in the wrong case is read as the one that was meant, so its flaws are found too.
    fn visit_str<E: Error>(self, word: &str) -> Result<IgnoredAny, E> {
        let Self(key, onward) = self;
        *onward =
            key.around.after(|step| matches!(step, Step::Key(it) if it.eq_ignore_ascii_case(word)));
        if key.is_first || !onward.0.is_empty() { Err(E::custom(MARK)) } else { Ok(IgnoredAny) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<IgnoredAny, A::Error> {
        IgnoredAny.visit_seq(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<IgnoredAny, A::Error> {
        IgnoredAny.visit_map(entries)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<IgnoredAny, A::Error> {
        IgnoredAny.visit_enum(tagged)
    }
}
