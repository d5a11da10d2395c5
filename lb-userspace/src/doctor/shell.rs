//! Writing commands for a POSIX shell.

use std::{ffi::OsStr, net::IpAddr};

/// One word, whatever it holds.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Does `command` for each address.
pub fn each(addresses: &[IpAddr], command: impl Fn(&str) -> String) -> String {
    let words: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    match &words[..] {
        [only] => command(only),
        _ => format!("for a in {}; do {}; done", words.join(" "), command("$a")),
    }
}

/// What puts a route of this address's family ahead of others. IPv4's default metric does that.
pub fn foremost(address: IpAddr) -> &'static str {
    if address.is_ipv6() { " metric 1" } else { "" }
}

/// Changes another host's interface, of which we know only that it has an address in `network`.
pub fn set_link(network: impl std::fmt::Display, settings: &str) -> String {
    format!(
        "ip -o address show to {network} | awk '{{print $2}}' | xargs -I% ip link set dev % {settings}"
    )
}
