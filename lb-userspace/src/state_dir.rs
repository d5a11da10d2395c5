//! Where a daemon keeps its socket, its lock, its pins, and what must outlast a reboot.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub struct StateDir {
    run: PathBuf,
    lasting: PathBuf,
    /// Where a bpffs is, or will be mounted.
    pub bpffs: PathBuf,
    pub pins: PathBuf,
}

impl StateDir {
    pub fn new(custom: Option<&Path>) -> Self {
        match custom {
            Some(run) => Self {
                run: run.to_owned(),
                lasting: run.to_owned(),
                bpffs: run.join("bpf"),
                pins: run.join("bpf"),
            },
            None => Self {
                run: "/run/weir".into(),
                lasting: "/var/lib/weir".into(),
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
        make_folder(&self.run)?;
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

    /// The last good services from etcd.
    pub fn kept(&self) -> PathBuf {
        self.lasting.join("etcd-services")
    }

    fn draft(&self) -> PathBuf {
        self.kept().with_extension("new")
    }

    /// Replaces the [kept](Self::kept) file, so that a power cut leaves the old one or the new.
    pub fn keep(&self, bytes: &[u8]) -> Result<()> {
        make_folder(&self.lasting)?;
        let replace = || {
            let mut draft = File::create(self.draft())?;
            draft.write_all(bytes)?;
            draft.sync_all()?;
            fs::rename(self.draft(), self.kept())?;
            File::open(&self.lasting)?.sync_all()
        };
        replace().with_context(|| format!("cannot write {}", self.kept().display()))
    }

    /// Removes Weir's files, and the folders too unless they hold others.
    pub fn remove(&self) {
        for file in [self.kept(), self.draft(), self.socket(), self.lock_path()] {
            _ = fs::remove_file(file);
        }
        _ = fs::remove_dir(&self.lasting);
        _ = fs::remove_dir(&self.run);
    }
}

fn make_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot make {}", path.display()))
}
