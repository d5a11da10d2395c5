//! The wildcards of `include`.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The files that match, in order.
pub fn glob(pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for part in pattern {
        let wanted = part.as_encoded_bytes();
        if !wanted.iter().any(|byte| b"*?".contains(byte)) {
            for path in &mut paths {
                path.push(part);
            }
            continue;
        }
        let inside = |folder: PathBuf| {
            let entries =
                fs::read_dir(Path::new(".").join(&folder)).into_iter().flatten().flatten();
            let names = entries.map(|entry| entry.file_name());
            names
                .filter(|name| matches(wanted, name.as_encoded_bytes()))
                .map(move |it| folder.join(it))
        };
        paths = paths.into_iter().flat_map(inside).collect();
    }
    paths.retain(|path| path.is_file());
    paths.sort();
    paths
}

/// As in a shell, no wildcard matches the dot of a hidden file.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    // Whether the pattern so far can end after each length of the name.
    let mut ends: Vec<_> = (0..=name.len()).map(|length| length == 0).collect();
    for &wanted in pattern {
        if wanted == b'*' {
            (1..ends.len()).for_each(|length| ends[length] |= ends[length - 1]);
        } else {
            let next =
                name.iter().zip(&ends).map(|(byte, &end)| end && [b'?', *byte].contains(&wanted));
            ends = [false].into_iter().chain(next).collect();
        }
    }
    ends[name.len()] && (pattern.starts_with(b".") || !name.starts_with(b"."))
}
