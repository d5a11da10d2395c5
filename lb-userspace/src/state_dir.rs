//! Where a daemon keeps its socket, its lock and its pins.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub struct StateDir {
    run: PathBuf,
    /// Where a bpffs is, or will be mounted.
    pub bpffs: PathBuf,
    pub pins: PathBuf,
}

impl StateDir {
    pub fn new(custom: Option<&Path>) -> Self {
        match custom {
            Some(run) => {
                Self { run: run.to_owned(), bpffs: run.join("bpf"), pins: run.join("bpf") }
            }
            None => Self {
                run: "/run/weir".into(),
                bpffs: "/sys/fs/bpf".into(),
                pins: "/sys/fs/bpf/weir".into(),
            },
        }
    }

    pub fn socket(&self) -> PathBuf {
        self.run.join("control.sock")
    }

    fn lock_path(&self) -> PathBuf {
        self.run.join("lock")
    }

    /// The right to change the pinned state, or `None` if another process has it.
    pub fn lock(&self) -> Result<Option<File>> {
        let folder = DirBuilder::new().recursive(true).mode(0o700).create(&self.run);
        folder.with_context(|| format!("cannot make {}", self.run.display()))?;
        let path = self.lock_path();
        let file =
            File::create(&path).with_context(|| format!("cannot open {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    /// Removes Weir's files, and the folder too unless it holds others.
    pub fn remove(&self) {
        _ = fs::remove_file(self.socket());
        _ = fs::remove_file(self.lock_path());
        _ = fs::remove_dir(&self.run);
    }
}
