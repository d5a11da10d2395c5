//! From a YAML file to a validated [`Config`], or to a list of what is wrong with it.

mod backends;
mod file;
mod fleet;
mod health;
mod locate;
mod model;
mod problem;
mod read;
mod schema;
mod service;
pub(crate) mod shared;
mod size;
mod spelling;
#[cfg(test)]
mod tests;
mod validate;
mod values;

use std::{fs::File, io::Read, path::Path};

pub use fleet::{Announce, Dns, Role, Sync, overlap};
pub use health::{Check, Health, Http, Method, Tls};
pub use model::*;
use problem::Report;
pub use problem::{Flaw, Place, Problems, abridged};
pub use schema::schema;
use serde_yaml::Value;

/// Far above what the largest limits take to write down.
pub const LARGEST_FILE: u64 = 32 << 20;

/// The number of the line that holds this byte.
fn line_at(text: &[u8], offset: usize) -> usize {
    text[..offset].split(|&byte| byte == b'\n').count()
}

/// A config file's text, kept so that later objections can name a line too.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        Self { name: name.into(), text: text.trim_start_matches('\u{feff}').to_owned() }
    }

    pub fn read(path: &Path) -> Result<Self, Problems> {
        let name = path.display().to_string();
        let refuse = |cause, mend| Problems::of_file(&name, Flaw::new(cause, mend));
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                refuse(format!("cannot read it: {error}"), "check the path and its permissions")
            })?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(refuse(
                format!("it is larger than {} MiB", LARGEST_FILE >> 20),
                "check that this is the config",
            ));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let flaw = Flaw::new("this is not UTF-8", "save the file as UTF-8");
            Problems::at_line(&name, line_at(&bytes, error.valid_up_to()), flaw)
        })?;
        Ok(Self::new(&name, text))
    }

    pub fn parse(&self) -> Result<Config, Problems> {
        self.judge(self.document()?, validate::config)
    }

    fn document(&self) -> Result<Value, Problems> {
        read::document(&self.text).map_err(|(line, flaw)| Problems::at_line(&self.name, line, flaw))
    }

    fn judge(
        &self,
        document: impl Into<Value>,
        rules: impl FnOnce(file::File, &mut Report) -> Config,
    ) -> Result<Config, Problems> {
        let mut report = Report::default();
        let config = read::typed(document.into(), &mut report).map(|file| rules(file, &mut report));
        match config {
            Some(config) if report.is_empty() => Ok(config),
            _ => Err(report.locate(self)),
        }
    }

    /// An objection that only the host can raise, such as a missing interface.
    pub fn object(&self, place: Place, flaw: Flaw) -> Problems {
        let mut report = Report::default();
        report.add(place, flaw);
        report.locate(self)
    }
}
