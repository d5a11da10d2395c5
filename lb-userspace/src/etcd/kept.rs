//! The last good revision, on disk: a line of JSON, and then the value as etcd had it.

use std::{fs, io::ErrorKind};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Revision;
use crate::state_dir::StateDir;

/// Fields may be added, but not changed, since another version of Weir may have written it.
#[derive(Deserialize, Serialize)]
struct Heading {
    key: String,
    revision: u64,
    bytes: usize,
    refused: Option<u64>,
}

pub struct Kept {
    pub good: Revision,
    /// The number of a later revision that could not be put in force.
    pub refused: Option<u64>,
}

pub fn save(state: &StateDir, key: &str, good: &Revision, refused: Option<u64>) -> Result<()> {
    let heading =
        Heading { key: key.to_owned(), revision: good.number, bytes: good.value.len(), refused };
    state.keep(&[&serde_json::to_vec(&heading)?[..], b"\n", &good.value].concat())
}

pub fn load(state: &StateDir, key: &str) -> Result<Option<Kept>> {
    let bytes = match fs::read(state.kept()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let end = bytes.iter().position(|&byte| byte == b'\n').context("it is cut short")?;
    let (heading, value) = (serde_json::from_slice::<Heading>(&bytes[..end])?, &bytes[end + 1..]);
    ensure!(heading.key == key, "it is of the key {:?}", heading.key);
    // Half of a list of services may be valid too.
    ensure!(heading.bytes == value.len(), "it is cut short, or was edited");
    let good = Revision { number: heading.revision, value: value.to_vec() };
    Ok(Some(Kept { good, refused: heading.refused }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_form_opens_but_only_whole_and_for_its_own_key() {
        const FIRST: &[u8] = b"{\"key\":\"k\",\"revision\":7,\"bytes\":3,\"refused\":9}\na\nb";
        let folder = std::env::temp_dir().join(format!("weir-kept-{}", std::process::id()));
        let state = StateDir::new(Some(&folder));
        assert!(load(&state, "k").unwrap().is_none());

        state.keep(FIRST).unwrap();
        let Kept { good, refused } = load(&state, "k").unwrap().unwrap();
        assert_eq!((good.number, &good.value[..], refused), (7, &b"a\nb"[..], Some(9)));
        assert!(load(&state, "other").is_err());
        state.keep(&FIRST[..FIRST.len() - 1]).unwrap();
        assert!(load(&state, "k").is_err());

        state.remove();
        assert!(!folder.exists());
    }
}
