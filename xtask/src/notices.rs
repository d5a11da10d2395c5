//! The licences of the crates inside the binary, which most of them ask to travel with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{target_folder, workspace};

const FILE_NAMES: [&str; 5] = ["COPYING", "COPYRIGHT", "LICENCE", "LICENSE", "NOTICE"];

/// The file that holds them. It is kept until the lock file changes, so that the tests can make
/// packages as root, who may have no cargo.
pub fn prepare(shell: &Shell) -> Result<PathBuf> {
    let file = target_folder()?.join("NOTICES");
    let changed = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    if changed(&file) < changed(&workspace().join("Cargo.lock")) {
        shell.write_file(&file, gather(shell)?)?;
    }
    Ok(file)
}

/// Each crate with its terms, and then each distinct text once.
fn gather(shell: &Shell) -> Result<String> {
    let tree = cmd!(
        shell,
        "cargo tree --locked --package lb-userspace --package lb-ebpf --all-features --edges normal,no-proc-macro --prefix none"
    );
    let tree = tree.read()?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let metadata =
        "metadata --locked --all-features --filter-platform host-tuple --format-version 1";
    let metadata: Value =
        serde_json::from_str(&cmd!(shell, "cargo").args(metadata.split(' ')).read()?)?;

    let mut notices = "Weir's binary holds these crates. Their licences follow.\n\n".to_owned();
    let mut texts = BTreeMap::<_, Vec<_>>::new();
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |key: &str| package[key].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if !linked.contains(&*name) {
            continue;
        }
        writeln!(notices, "{name}: {} <{}>", field("license"), field("repository"))?;
        for file in shell.read_dir(Path::new(field("manifest_path")).with_file_name(""))? {
            let file_name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            if file.is_file() && FILE_NAMES.iter().any(|start| file_name.starts_with(start)) {
                texts.entry(shell.read_file(file)?).or_default().push(name.clone());
            }
        }
    }
    for (text, names) in texts {
        write!(notices, "\n===== {} =====\n\n{text}", names.join(", "))?;
    }
    Ok(notices)
}
