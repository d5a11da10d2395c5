//! A status in words, as `weir status` and `weir top` both put it.

use std::fmt;

use super::{Backend, Health, Interface, Service, Status};
use crate::daemon::Presence;

/// Spells out the characters that would command a terminal, or turn the rest of the line around.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        let is_bidi = matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        match character {
            '\n' | '\u{2028}' | '\u{2029}' => line.push(' '),
            _ if is_bidi || character.is_control() => line.extend(character.escape_unicode()),
            _ => line.push(character),
        }
    }
    line
}

impl Status {
    /// What is out of the ordinary about the balancer as a whole.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        let presence = match self.presence {
            Presence::Joined => None,
            Presence::Joining => Some("Nothing is announced until the peers' flows are in"),
            Presence::Left => Some("Nothing is announced until `weir join`"),
        };
        let reload =
            self.reloads.error.iter().map(|error| format!("The last reload failed: {error}"));
        presence.into_iter().map(str::to_owned).chain(reload)
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = printable(&self.name);
        match self.xdp {
            Some(hook) => write!(f, "{name}: {} XDP", hook.name())?,
            None => write!(f, "{name}: not attached")?,
        }
        self.reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}

impl Service {
    /// Where it listens, and how it forwards.
    pub fn summary(&self) -> String {
        let vips: Vec<_> = self.vips.iter().map(ToString::to_string).collect();
        let (protocol, mode) = (self.protocol.name(), self.mode.name());
        format!("{} {protocol} port {}, {mode}, {}", vips.join(", "), self.port, self.scheduler)
    }
}

impl Health {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
            Self::Unknown => "unknown",
        }
    }
}

impl Backend {
    /// How long it has been in its state, and why.
    pub fn why(&self) -> String {
        format!("for {}: {}", age(self.state_seconds), printable(&self.reason))
    }
}

fn age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
