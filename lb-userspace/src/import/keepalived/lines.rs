//! keepalived's preprocessor: comments, `include`, `$PARAMETER`, `@id` and `~SEQ`.

use std::{collections::HashMap, fs::File, path::Path, rc::Rc};

use super::{
    glob::glob,
    words::{Word, uncommented, words},
};
use crate::{
    config::LARGEST_FILE,
    control::Failure,
    import::notes::{Notes, Spot},
};

/// How deep files, parameters and sequences may lead to one another.
const DEEPEST: usize = 32;
/// What a line costs besides its bytes, so that millions of empty ones are refused too.
const LINE_COST: usize = 16;
/// What the largest file costs, if its lines are of the usual length.
const BUDGET: usize = 3 * LARGEST_FILE as usize;
const INCLUDES: [&str; 6] = ["include", "includer", "includem", "includew", "includeb", "includea"];

pub struct Line {
    pub spot: Spot,
    pub words: Vec<Word>,
}

pub fn read(
    text: &str,
    path: &Path,
    id: Option<&str>,
    notes: &mut Notes,
) -> Result<Vec<Line>, Failure> {
    let parameters = [("_HASH", "#"), ("_BANG", "!"), ("_INSTANCE", id.unwrap_or_default())];
    let mut reader = Reader {
        id,
        parameters: parameters.map(|(name, value)| (name.to_owned(), value.into())).into(),
        budget: BUDGET,
        lines: Vec::new(),
        notes,
    };
    reader.file(text, path, 0)?;
    Ok(reader.lines)
}

struct Reader<'a> {
    id: Option<&'a str>,
    parameters: HashMap<String, Rc<str>>,
    budget: usize,
    lines: Vec<Line>,
    notes: &'a mut Notes,
}

/// Where a line is written, and how many steps led to it.
#[derive(Clone, Copy)]
struct Origin<'a> {
    spot: &'a Spot,
    folder: &'a Path,
    depth: usize,
}

impl Origin<'_> {
    fn deeper(self) -> Result<Self, Failure> {
        if self.depth == DEEPEST {
            return Err(self.spot.refuse("an include or a parameter here leads back to itself"));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl Reader<'_> {
    fn spend(&mut self, bytes: usize, spot: &Spot) -> Result<(), Failure> {
        let left = self.budget.checked_sub(bytes + LINE_COST);
        self.budget =
            left.ok_or_else(|| spot.refuse("the file grows too large as it is expanded"))?;
        Ok(())
    }

    fn file(&mut self, text: &str, path: &Path, depth: usize) -> Result<(), Failure> {
        let (file, folder) = (Spot::file(path), path.parent().unwrap_or(path));
        let mut lines = (1..).zip(text.lines().map(uncommented));
        while let Some((number, line)) = lines.next() {
            let mut line = line.to_owned();
            let is_definition =
                line.ends_with('\\') && line.split('=').next().is_some_and(|it| it.contains('$'));
            while is_definition && line.ends_with('\\') {
                line.pop();
                line.push('\n');
                line += lines.next().map_or("", |(_, line)| line);
            }
            self.line(&line, Origin { spot: &file.at(number), folder, depth })?;
        }
        Ok(())
    }

    fn line(&mut self, line: &str, origin: Origin) -> Result<(), Failure> {
        let (line, spot) = (line.trim(), origin.spot);
        self.spend(line.len(), spot)?;
        let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if let Some(condition) = first.strip_prefix('@') {
            if self.id.is_none() {
                self.notes.add(
                    spot,
                    "with no --config-id, `@id` lines are left out and `@^id` lines count",
                );
            }
            let holds =
                (self.id == Some(condition.trim_start_matches('^'))) != condition.starts_with('^');
            return if holds { self.line(rest, origin.deeper()?) } else { Ok(()) };
        }
        if let Some((name, value)) = line.strip_prefix('$').and_then(|it| it.split_once('='))
            && name.chars().all(is_in_name)
        {
            self.parameters.insert(name.to_owned(), value.trim().into());
        } else if let Some((name, values, rest)) = sequence(line) {
            for value in values {
                self.parameters.insert(name.to_owned(), value.into());
                self.line(rest, origin.deeper()?)?;
            }
        } else if let Some(expanded) = self.substitute(line, spot)? {
            expanded.lines().try_for_each(|line| self.line(line, origin.deeper()?))?;
        } else if INCLUDES.contains(&first) {
            self.include(rest.trim().trim_matches('"'), origin.deeper()?)?;
        } else if !line.is_empty() {
            let words = words(line);
            self.spend(words.len() * LINE_COST / 4, spot)?;
            self.lines.push(Line { spot: spot.clone(), words });
        }
        Ok(())
    }

    /// `None` if the line uses no parameter that is defined.
    fn substitute(&mut self, line: &str, spot: &Spot) -> Result<Option<String>, Failure> {
        let (mut expanded, mut done) = (String::new(), 0);
        for (at, _) in line.match_indices('$') {
            let braced = line[at + 1..].strip_prefix('{');
            let rest = braced.unwrap_or(&line[at + 1..]);
            let (name, after) =
                rest.split_at(rest.find(|it| !is_in_name(it)).unwrap_or(rest.len()));
            let after = match braced {
                Some(_) => after.strip_prefix('}'),
                None => Some(after).filter(|it| it.chars().next().is_none_or(char::is_whitespace)),
            };
            if let Some((after, value)) = after.zip(self.parameters.get(name).cloned()) {
                self.spend(value.len(), spot)?;
                expanded.extend([&line[done..at], &value]);
                done = line.len() - after.len();
            }
        }
        Ok((done > 0).then(|| expanded + &line[done..]))
    }

    fn include(&mut self, pattern: &str, origin: Origin) -> Result<(), Failure> {
        // A look at the disk takes as long as this much text does.
        const FILE_COST: usize = 1000;
        let what = format!("`include {pattern}`");
        let paths = glob(&origin.folder.join(pattern));
        self.spend(FILE_COST, origin.spot)?;
        if paths.is_empty() {
            self.notes.left_out(
                origin.spot,
                &what,
                "no file matches, with `*` and `?` as wildcards",
            );
        }
        for path in paths {
            match File::open(&path).and_then(crate::import::read) {
                Ok(text) => {
                    self.spend(FILE_COST + text.len() / 4, origin.spot)?;
                    self.file(&text, &path, origin.depth)?;
                }
                Err(error) => self.notes.left_out(origin.spot, path.display(), error),
            }
        }
        Ok(())
    }
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// `~SEQ(name, [start, [step,]] end) rest`, or `~SEQx`, which counts in hexadecimal.
fn sequence(line: &str) -> Option<(&str, impl Iterator<Item = String>, &str)> {
    let (kind, rest) = line.strip_prefix("~SEQ")?.split_once('(')?;
    let (inside, rest) = rest.split_once(')')?;
    let mut parts = inside.split(',').map(str::trim);
    let name = parts.next()?;
    let number = |it: &str| {
        it.strip_prefix("0x").map_or(it.parse(), |hex| i32::from_str_radix(hex, 16)).ok()
    };
    let (start, step, end) = match parts.map(number).collect::<Option<Vec<_>>>()?[..] {
        [end] => (end.signum(), if end < 0 { -1 } else { 1 }, end),
        [start, end] => (start, if end < start { -1 } else { 1 }, end),
        [start, step, end] if step != 0 => (start, step, end),
        _ => return None,
    };
    let values = std::iter::successors(Some(start), move |value| value.checked_add(step))
        .take_while(move |&value| if step > 0 { value <= end } else { value >= end })
        .map(move |value| if kind == "x" { format!("{value:x}") } else { value.to_string() });
    Some((name, values, rest))
}
