//! What is wrong with a config, where, and how to mend it.

use std::fmt;

use super::{Source, locate};

/// A reader stops well before this many.
pub const MOST_PROBLEMS: usize = 20;

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// The way from the top of a document to one of its values.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Place(pub(super) Vec<Step>);

impl Place {
    pub fn key(&self, key: &str) -> Self {
        Self([&self.0[..], &[Step::Key(key.to_owned())]].concat())
    }

    pub fn index(&self, index: usize) -> Self {
        Self([&self.0[..], &[Step::Index(index)]].concat())
    }
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Flaw {
    pub cause: String,
    pub mend: String,
}

impl Flaw {
    pub fn new(cause: impl Into<String>, mend: impl Into<String>) -> Self {
        Self { cause: abridged(cause.into()), mend: mend.into() }
    }
}

/// A message quotes what it refuses, which in a file of junk may be the whole file.
pub fn abridged(mut message: String) -> String {
    const KEPT: usize = 200;
    if message.len() > 2 * KEPT {
        let tail = message.floor_char_boundary(message.len() - KEPT);
        message.replace_range(message.floor_char_boundary(KEPT)..tail, " ... ");
    }
    message
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n  mend: {}", self.cause, self.mend)
    }
}

/// Flaws as they are found.
#[derive(Default)]
pub struct Report(Vec<(Place, Flaw)>);

impl Report {
    /// A value that could not be read counts as absent, so later complaints about it are dropped.
    pub fn add(&mut self, place: Place, flaw: Flaw) {
        if !self.is_full() && !self.mentions(&place) {
            self.0.push((place, flaw));
        }
    }

    pub fn flag(&mut self, place: Place, cause: impl Into<String>, mend: impl Into<String>) {
        self.add(place, Flaw::new(cause, mend));
    }

    /// Whether there is a flaw at this place, or around it.
    pub fn mentions(&self, place: &Place) -> bool {
        self.0.iter().any(|(known, _)| place.0.starts_with(&known.0))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_PROBLEMS
    }

    pub fn locate(self, source: &Source) -> Problems {
        let lines = locate::lines(&source.text, self.0.iter().map(|(place, _)| place));
        let flaws = self.0.into_iter().map(|(_, flaw)| flaw);
        let mut flaws: Vec<_> = lines.into_iter().map(Some).zip(flaws).collect();
        flaws.sort_by_key(|(line, _)| *line);
        Problems { file: source.name.clone(), flaws }
    }
}

/// Why a config was refused.
#[derive(Clone, Debug)]
pub struct Problems {
    file: String,
    flaws: Vec<(Option<usize>, Flaw)>,
}

impl Problems {
    pub fn causes(&self) -> impl Iterator<Item = &str> {
        self.flaws.iter().map(|(_, flaw)| flaw.cause.as_str())
    }

    pub(super) fn of_file(file: &str, flaw: Flaw) -> Self {
        Self { file: file.to_owned(), flaws: vec![(None, flaw)] }
    }

    pub(super) fn at_line(file: &str, line: usize, flaw: Flaw) -> Self {
        Self { file: file.to_owned(), flaws: vec![(Some(line), flaw)] }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let describe = |(line, flaw): &(Option<usize>, Flaw)| match line {
            Some(line) => format!("{}:{line}: {flaw}", self.file),
            None => format!("{}: {flaw}", self.file),
        };
        let mut lines: Vec<_> = self.flaws.iter().map(describe).collect();
        if lines.len() >= MOST_PROBLEMS {
            lines.push("There may be more.".to_owned());
        }
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}
