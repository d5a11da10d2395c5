//! Finding a page's fenced blocks, and the notes on them.

use std::process::Command;

#[derive(Clone, Copy, Default, Eq, Hash, PartialEq)]
pub enum Host {
    #[default]
    Balancer,
    Client,
    Router,
    Backends,
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub enum Manner {
    #[default]
    Finish,
    Background,
    Interrupt,
}

#[derive(Default)]
pub struct Block {
    pub line: usize,
    language: String,
    pub text: String,
    pub host: Host,
    pub manner: Manner,
    pub given: Vec<String>,
    pub until: Option<String>,
    pub path: Option<String>,
    is_covered: bool,
}

impl Block {
    pub fn is_run(&self) -> bool {
        self.language == "sh" && !self.is_covered && self.path.is_none()
    }

    pub fn is_config(&self) -> bool {
        let has = |key| self.text.lines().any(|line| line.starts_with(key));
        self.language == "yaml" && has("interfaces:") && has("services:")
    }

    fn heed(&mut self, note: &str) {
        match note.split_once(' ').unwrap_or((note, "")) {
            ("on", "client") => self.host = Host::Client,
            ("on", "router") => self.host = Host::Router,
            ("on", "backends") => self.host = Host::Backends,
            ("background", "") => self.manner = Manner::Background,
            ("interrupt", "") => self.manner = Manner::Interrupt,
            ("given", command) => self.given.push(command.to_owned()),
            ("until", command) => self.until = Some(command.to_owned()),
            ("save", rest) if let Some(path) = rest.strip_prefix("as ") => {
                self.path = Some(path.to_owned());
            }
            ("covered", rest) if let Some(name) = rest.strip_prefix("by ") => {
                assert!(name == "CI" || is_test(name), "line {}: no test is {name}", self.line);
                self.is_covered = true;
            }
            _ => panic!("line {}: there is no note {note:?}", self.line),
        }
    }
}

fn is_test(name: &str) -> bool {
    let tests = Command::new(std::env::current_exe().unwrap()).args(["--list", name]).output();
    String::from_utf8_lossy(&tests.unwrap().stdout).contains(&format!("::{name}: test"))
}

pub fn blocks(page: &str) -> Vec<Block> {
    let (mut blocks, mut lines, mut notes) = (Vec::new(), (1..).zip(page.lines()), None::<&str>);
    while let Some((line, text)) = lines.next() {
        let Some((indent, language)) = text.split_once("```").filter(|it| it.0.trim().is_empty())
        else {
            assert!(notes.is_none(), "line {line}: a note must be followed by its block");
            notes = text.trim().strip_prefix("<!-- test:").and_then(|it| it.strip_suffix("-->"));
            continue;
        };
        let escapes = ["bash", "shell", "console", "yml"].contains(&language);
        assert!(!escapes, "line {line}: fence it as sh, yaml or text, not as {language}");
        let body = lines.by_ref().map(|(_, text)| text).take_while(|text| text.trim() != "```");
        let body: Vec<_> = body.map(|text| text.strip_prefix(indent).unwrap_or(text)).collect();
        let mut block = Block {
            line,
            language: language.to_owned(),
            text: body.join("\n"),
            ..Block::default()
        };
        for note in notes.take().iter().flat_map(|notes| notes.split(';')) {
            block.heed(note.trim());
        }
        blocks.push(block);
    }
    blocks
}
