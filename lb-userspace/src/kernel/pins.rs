//! The folder in bpffs that keeps the maps, the programs, the links and the daemon's own records alive.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::{
    errno::Errno,
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::{
        stat::{major, minor},
        statfs::{BPF_FS_MAGIC, statfs},
    },
};
use serde::{Serialize, de::DeserializeOwned};

use super::mapped::Mapped;
use crate::state_dir::StateDir;

/// All of Weir's pins start with this, so that it can share a folder.
const PREFIX: &str = "weir-";
/// The source that a bpffs shows in the mount table if Weir mounted it.
const OUR_MOUNT: &str = "weir";

pub struct Pins(PathBuf);

fn is_bpffs(path: &Path) -> bool {
    statfs(path).is_ok_and(|stats| stats.filesystem_type() == BPF_FS_MAGIC)
}

/// The line of a process's mount table for the file system that `path` is on.
fn mount_entry(process: &str, path: &Path) -> Result<Option<String>> {
    let device = fs::metadata(path)?.dev();
    let number = format!("{}:{}", major(device), minor(device));
    let table = fs::read_to_string(format!("/proc/{process}/mountinfo"))?;
    Ok(table.lines().find(|line| line.split(' ').nth(2) == Some(&number)).map(str::to_owned))
}

fn we_mounted(path: &Path) -> bool {
    mount_entry("self", path)
        .ok()
        .flatten()
        .is_some_and(|line| line.contains(&format!(" - bpf {OUR_MOUNT} ")))
}

impl Pins {
    /// Mounts a bpffs if there is none.
    pub fn open(state: &StateDir) -> Result<Self> {
        let bpffs = &state.bpffs;
        if !is_bpffs(bpffs) {
            fs::create_dir_all(bpffs)
                .with_context(|| format!("cannot make {}", bpffs.display()))?;
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            mount(Some(OUR_MOUNT), bpffs, Some("bpf"), flags, Some("mode=700")).with_context(
                || {
                    let bpffs = bpffs.display();
                    format!("cannot mount a bpffs; as root, run `mount -t bpf bpf {bpffs}`")
                },
            )?;
        }
        fs::create_dir_all(&state.pins)
            .with_context(|| format!("cannot make {}", state.pins.display()))?;
        Ok(Self(state.pins.clone()))
    }

    pub fn existing(state: &StateDir) -> Option<Self> {
        is_bpffs(&state.pins).then(|| Self(state.pins.clone()))
    }

    /// False if the bpffs is in a mount namespace that ends with this process.
    pub fn outlive_us(&self) -> bool {
        if std::process::id() == 1 {
            return !we_mounted(&self.0);
        }
        let sees =
            |process: &str| mount_entry(process, &self.0).map_or(true, |entry| entry.is_some());
        sees("1") || sees(&std::os::unix::process::parent_id().to_string())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{PREFIX}{name}"))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let entries =
            fs::read_dir(&self.0).with_context(|| format!("cannot list {}", self.0.display()))?;
        Ok(entries
            .flatten()
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_prefix(PREFIX)?.to_owned()))
            .collect())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        match fs::remove_file(self.path(name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).with_context(|| format!("cannot unpin {name}"))
            }
            _ => Ok(()),
        }
    }

    /// Opens the array of this name, making it if there is none.
    pub fn array<T>(&self, name: &str, count: u32) -> Result<Mapped> {
        let path = self.path(name);
        if path.exists() {
            return Mapped::open::<T>(&path, Some(count));
        }
        let array = Mapped::create::<T>(count)?;
        array.pin(&path)?;
        Ok(array)
    }

    /// Keeps a record as JSON in a map, where it lasts exactly as long as the flows that it explains.
    pub fn save(&self, name: &str, record: &impl Serialize) -> Result<()> {
        let mut text = serde_json::to_vec(record)?;
        text.resize(text.len().next_multiple_of(8), b' ');
        let array = Mapped::create::<u64>((text.len() / 8) as u32)?;
        array.write_bytes(0, &text);
        self.remove("draft")?;
        array.pin(&self.path("draft"))?;
        fs::rename(self.path("draft"), self.path(name))
            .with_context(|| format!("cannot save the {name}"))
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.path(name);
        if !path.exists() {
            return Ok(None);
        }
        let text: Vec<_> = Mapped::open::<u64>(&path, None)?
            .words()
            .iter()
            .flat_map(|word| word.get().to_ne_bytes())
            .collect();
        serde_json::from_slice(&text)
            .with_context(|| format!("cannot read {}; `weir detach` removes it", path.display()))
    }

    /// Removes every pin, and the folder or the mount if it is Weir's alone.
    pub fn close(&self, state: &StateDir) -> Result<()> {
        self.names()?.iter().try_for_each(|name| self.remove(name))?;
        // The default bpffs is the whole host's, whoever mounted it.
        if state.pins == state.bpffs && we_mounted(&self.0) {
            match umount2(&self.0, MntFlags::MNT_DETACH) {
                // A daemon without CAP_SYS_ADMIN leaves that to `weir detach`.
                Ok(()) | Err(Errno::EPERM) => {}
                Err(error) => bail!("cannot unmount {}: {error}", self.0.display()),
            }
        }
        _ = fs::remove_dir(&self.0);
        Ok(())
    }
}
