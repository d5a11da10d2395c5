//! How long `check` takes to refuse files that are too large, too deep, or full of aliases.

mod files;

use std::{fs, process::Command, time::Instant};

use anyhow::{Result, ensure};
use weir_lab::{Weir, process::built};

use super::{median, print, strings};

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("weir.yaml");
    let mut rows = Vec::new();
    for (name, cause, make) in files::CASES {
        let text = make();
        fs::write(&path, &text)?;
        let mut times = Vec::new();
        for _ in 0..5 {
            let began = Instant::now();
            let message =
                Weir::refusal(Command::new(built("weir")).args(["check", "-c"]).arg(&path), 2);
            times.push(began.elapsed().as_secs_f64() * 1e3);
            ensure!(message.contains(cause), "{name} was refused for another cause: {message}");
        }
        let size = text.len().div_ceil(1024).to_string();
        rows.push(vec![name.to_owned(), size, format!("{:.0}", median(times))]);
    }
    let title =
        "Milliseconds until `check` has refused a file, from its process's start to its end.";
    print(title, &strings(["File", "KiB", "Time"]), 1, rows);
    Ok(())
}
