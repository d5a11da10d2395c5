//! Prometheus's text format, version 0.0.4.

use std::fmt::{self, Display, Write};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Labels as they are written between the braces. Many samples can share them.
#[derive(Clone, Default)]
pub struct Labels(String);

pub const NO_LABELS: Labels = Labels(String::new());

pub fn label(name: &str, value: impl Display) -> Labels {
    NO_LABELS.and(name, value)
}

impl Labels {
    pub fn and(&self, name: &str, value: impl Display) -> Self {
        let mut text = String::with_capacity(self.0.len() + 64);
        text.extend([self.0.as_str(), if self.0.is_empty() { "" } else { "," }, name, "=\""]);
        _ = write!(Escaping(&mut text), "{value}");
        text.push('"');
        Self(text)
    }
}

impl AsRef<Self> for Labels {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// The format has these three escapes, and all else in a label's value stands for itself.
struct Escaping<'a>(&'a mut String);

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            match character {
                '\\' => self.0.push_str(r"\\"),
                '"' => self.0.push_str(r#"\""#),
                '\n' => self.0.push_str(r"\n"),
                _ => self.0.push(character),
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Page(pub String);

/// The samples of one metric, which must stand together.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Page {
    pub fn counter(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        self.family("counter", name, help)
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        self.family("gauge", name, help)
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str) -> Family<'_> {
        self.family("histogram", name, help)
    }

    fn family(&mut self, kind: &str, name: &'static str, help: &str) -> Family<'_> {
        _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Family { text: &mut self.0, name }
    }
}

impl Family<'_> {
    pub fn sample(&mut self, labels: &Labels, value: impl Display) {
        self.part("", labels, value);
    }

    pub fn samples(
        &mut self,
        samples: impl IntoIterator<Item = (impl AsRef<Labels>, impl Display)>,
    ) {
        for (labels, value) in samples {
            self.sample(labels.as_ref(), value);
        }
    }

    /// A sample whose name has a suffix, as a histogram's have.
    pub fn part(&mut self, suffix: &str, Labels(labels): &Labels, value: impl Display) {
        let [open, close] = if labels.is_empty() { ["", " "] } else { ["{", "} "] };
        self.text.extend([self.name, suffix, open, labels, close]);
        _ = writeln!(self.text, "{value}");
    }
}
