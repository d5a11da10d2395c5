//! What could not be carried over as it was, and where it is written.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
    rc::Rc,
};

use crate::{config::abridged, control::Failure};

/// A line of a file, or the whole of it.
#[derive(Clone, Debug)]
pub struct Spot {
    file: Rc<str>,
    line: Option<usize>,
}

impl Spot {
    pub fn file(path: &Path) -> Self {
        let file = if path == Path::new("-") { "stdin".into() } else { path.to_string_lossy() };
        Self { file: file.into(), line: None }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }

    pub fn refuse(&self, cause: impl Into<String>) -> Failure {
        Failure::usage(self.describe(&abridged(cause.into())))
    }

    /// Both parts quote the user's files, whose text must not steer a terminal.
    fn describe(&self, message: &str) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {message}", self.file).replace(char::is_control, "\u{fffd}")
    }
}

/// A file tends to repeat itself for each backend, so one note names all the lines that it is about.
#[derive(Default)]
pub struct Notes {
    lines: BTreeMap<(Rc<str>, String), BTreeSet<usize>>,
    conclusion: Option<String>,
}

impl Notes {
    pub fn add(&mut self, spot: &Spot, message: impl Into<String>) {
        let key = (spot.file.clone(), abridged(message.into()));
        self.lines.entry(key).or_default().extend(spot.line);
    }

    pub fn left_out(&mut self, spot: &Spot, what: impl fmt::Display, why: impl fmt::Display) {
        self.add(spot, format!("left out {what}: {why}"));
    }

    pub fn conclude(&mut self, conclusion: String) {
        self.conclusion = Some(conclusion);
    }
}

impl fmt::Display for Notes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut notes: Vec<_> = self.lines.iter().collect();
        notes.sort_by_key(|((file, _), lines)| (lines.is_empty(), file, lines.first()));
        for ((file, message), lines) in notes {
            let spot = Spot { file: file.clone(), line: lines.first().copied() };
            let others: Vec<_> = lines.iter().skip(1).map(usize::to_string).collect();
            f.write_str(&spot.describe(message))?;
            match &others[..] {
                [] => writeln!(f)?,
                [line] => writeln!(f, " (also line {line})")?,
                lines => writeln!(f, " (also lines {})", lines.join(", "))?,
            }
        }
        self.conclusion.iter().try_for_each(|conclusion| writeln!(f, "{conclusion}"))
    }
}
