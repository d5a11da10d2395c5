//! How long `check` takes to refuse files that are too large, too deep, or full of aliases.

mod files;

use std::{fs, process::Command};

use anyhow::Result;
use weir_lab::{Weir, process::built};

use super::{milliseconds, print, strings};

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("weir.yaml");
    let mut rows = Vec::new();
    for (name, cause, make) in files::CASES {
        let text = make();
        fs::write(&path, &text)?;
        let time = milliseconds(|_| {
            let message =
                Weir::refusal(Command::new(built("weir")).args(["check", "-c"]).arg(&path), 2);
            assert!(message.contains(cause), "{name} was refused for another cause: {message}");
        });
        let size = text.len().div_ceil(1024).to_string();
        rows.push(vec![name.to_owned(), size, time]);
    }
    let title =
        "Milliseconds until `check` has refused a file, from its process's start to its end.";
    print(title, &strings(["File", "KiB", "Time"]), 1, rows);
    Ok(())
}
