//! `weir import`: from the files that set up IPVS to a config.
//!
//! ```text
//! ipvsadm ────┐
//! keepalived ─┴─► lvs ─► convert ─► yaml        Each step adds to `notes` what it cannot pass on.
//! ```

mod convert;
mod ipvsadm;
mod keepalived;
mod listeners;
mod lvs;
mod notes;
mod pool;
#[cfg(test)]
mod tests;
mod yaml;

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;

use self::notes::{Notes, Spot};
use crate::{
    cli::{counted, print},
    config::{LARGEST_FILE, Source},
    control::Failure,
};

const GUESSED_INTERFACE: &str = "eth0";

#[derive(clap::Args)]
pub struct Options {
    /// A keepalived.conf, or the output of `ipvsadm-save -n`. With -, standard input
    file: PathBuf,
    /// An interface where VIP traffic arrives or backends are reached. The default is those that
    /// vrrp_instance blocks name
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    interface: Vec<String>,
    /// The id that keepalived's @ lines are compared with, which it takes from the host's name
    #[arg(long, value_name = "ID")]
    config_id: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut notes = Notes::default();
    let text = if options.file == Path::new("-") {
        read(io::stdin())
    } else {
        File::open(&options.file).and_then(read)
    };
    let outcome = text
        .map_err(|error| Spot::file(&options.file).refuse(format!("cannot read it: {error}")))
        .and_then(|text| import(&text, options, &mut notes));
    io::stderr().write_all(notes.to_string().as_bytes())?;
    print(outcome?.trim_end())
}

/// Old files have comments in Latin-1, which do no harm.
fn read(file: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE >> 20)));
    }
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not UTF-8 text; save it as that"));
    }
    Ok(String::from_utf8_lossy(&bytes)
        .replace('\u{feff}', "")
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

fn import(text: &str, options: &Options, notes: &mut Notes) -> Result<String, Failure> {
    let file = Spot::file(&options.file);
    let (servers, named) = if text.trim_start().starts_with("IP Virtual Server") {
        return Err(
            file.refuse("this is a listing, which lacks settings; import `ipvsadm-save -n`")
        );
    } else if ipvsadm::recognises(text) {
        (ipvsadm::read(text, &file, notes), Vec::new())
    } else {
        keepalived::read(text, &options.file, options.config_id.as_deref(), notes)?
    };
    let services = convert::services(&servers, notes)?;
    if services.is_empty() {
        return Err(file.refuse("it has no service that can be carried over"));
    }
    let (interfaces, doubt) = match (&options.interface[..], &named[..]) {
        ([], []) => (&[GUESSED_INTERFACE.to_owned()][..], Some("a guess")),
        ([], named) => (named, Some("from vrrp_instance")),
        (given, _) => (given, None),
    };
    if let Some(doubt) = doubt {
        notes.add(
            &file,
            format!(
                "`interfaces: [{}]` is {doubt}. With --interface, name each one where VIP traffic \
                 arrives or backends are reached",
                interfaces.join(", ")
            ),
        );
    }
    let config = yaml::config(interfaces, doubt, &services);
    if let Some(cause) = objection(&config) {
        return Err(file.refuse(format!("its config would not be valid: {cause}")));
    }
    let backends = services.iter().map(|service| service.backends.len()).sum();
    notes.conclude(format!(
        "Imported {} with {}.",
        counted(services.len(), "service"),
        counted(backends, "backend")
    ));
    Ok(config)
}

/// Why `weir check` would refuse this config.
fn objection(config: &str) -> Option<String> {
    Source::new("", config).parse().err()?.causes().next().map(str::to_owned)
}
