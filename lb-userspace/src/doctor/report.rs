//! What `doctor` has found, as text and as the JSON that scripts depend on.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use serde::{Serialize, Serializer};

use crate::cli::counted;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Check {
    Kernel,
    Privileges,
    Pins,
    Interfaces,
    XdpMode,
    Veth,
    Mtu,
    NextHops,
    VipRoute,
    BackendVip,
    BackendArp,
    NatReplies,
}

impl Check {
    pub const ALL: [Self; 12] = [
        Self::Kernel,
        Self::Privileges,
        Self::Pins,
        Self::Interfaces,
        Self::XdpMode,
        Self::Veth,
        Self::Mtu,
        Self::NextHops,
        Self::VipRoute,
        Self::BackendVip,
        Self::BackendArp,
        Self::NatReplies,
    ];
    /// Those that send packets.
    pub const REMOTE: [Self; 5] =
        [Self::NextHops, Self::VipRoute, Self::BackendVip, Self::BackendArp, Self::NatReplies];

    const fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Privileges => "privileges",
            Self::Pins => "pins",
            Self::Interfaces => "interfaces",
            Self::XdpMode => "xdp-mode",
            Self::Veth => "veth",
            Self::Mtu => "mtu",
            Self::NextHops => "next-hops",
            Self::VipRoute => "vip-route",
            Self::BackendVip => "backend-vip",
            Self::BackendArp => "backend-arp",
            Self::NatReplies => "nat-replies",
        }
    }
}

impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Where a command is to be run.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(tag = "on", content = "addresses", rename_all = "kebab-case")]
pub enum Host {
    Balancer,
    /// The network namespace of a veth's other end, if this host cannot enter it.
    Peer,
    Router([IpAddr; 1]),
    Backends(Vec<IpAddr>),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Balancer => f.write_str("this host"),
            Self::Peer => f.write_str("the host that has the other end"),
            Self::Router([address]) => write!(f, "the router {address}"),
            Self::Backends(all) if all.len() == 1 => write!(f, "the backend {}", all[0]),
            Self::Backends(all) => write!(f, "each of the backends {}", list(all)),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    problem: String,
    /// What no command can do, such as an edit of the config.
    by_hand: Option<String>,
    #[serde(flatten)]
    host: Host,
    command: Option<String>,
}

impl Finding {
    pub fn new(check: Check, problem: impl Into<String>) -> Self {
        Self { check, problem: problem.into(), by_hand: None, host: Host::Balancer, command: None }
    }

    pub fn by_hand(self, step: impl Into<String>) -> Self {
        Self { by_hand: Some(step.into()), ..self }
    }

    pub fn run(self, host: Host, command: impl Into<Option<String>>) -> Self {
        Self { host, command: command.into(), ..self }
    }

    pub fn lines(&self) -> Vec<String> {
        let sentences = [Some(&self.problem), self.by_hand.as_ref()].into_iter().flatten();
        let command =
            self.command.iter().flat_map(|it| [format!("On {}, run:", self.host), it.clone()]);
        sentences.map(|it| format!("{it}.")).chain(command).map(|it| printable(&it)).collect()
    }
}

#[derive(Debug, Serialize)]
struct Gap {
    check: Check,
    why: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Where the config came from.
    pub examined: String,
    /// Faults, which cost traffic or speed now.
    pub findings: Vec<Finding>,
    /// What works, but less well than it could.
    pub warnings: Vec<Finding>,
    /// The checks that were made in full.
    checked: BTreeSet<Check>,
    unchecked: Vec<Gap>,
}

impl Report {
    pub fn has_found(&self, check: Check) -> bool {
        self.findings.iter().any(|finding| finding.check == check)
    }

    /// Records that a check, or a part of it, could not be made.
    pub fn skip(&mut self, check: Check, why: impl Into<String>) {
        self.unchecked.push(Gap { check, why: why.into() });
    }

    pub fn skip_all(&mut self, checks: &[Check], why: &str) {
        self.unchecked.extend(checks.iter().map(|&check| Gap { check, why: why.to_owned() }));
    }

    pub fn conclude(&mut self) {
        self.findings.sort_by_key(|finding| finding.check);
        let is_whole = |check: &Check| self.unchecked.iter().all(|gap| gap.check != *check);
        self.checked = Check::ALL.into_iter().filter(is_whole).collect();
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (title, findings) in [("Fault", &self.findings), ("Warning", &self.warnings)] {
            for finding in findings {
                writeln!(
                    f,
                    "{title} ({}): {}\n",
                    finding.check.name(),
                    finding.lines().join("\n  ")
                )?;
            }
        }
        if !self.examined.is_empty() {
            writeln!(f, "Examined: {}", printable(&self.examined))?;
        }
        let checked: Vec<_> = self.checked.iter().map(|check| check.name()).collect();
        writeln!(f, "Checked: {}", checked.join(", "))?;
        for gaps in self.unchecked.chunk_by(|one, next| one.why == next.why) {
            let checks: Vec<_> = gaps.iter().map(|gap| gap.check.name()).collect();
            writeln!(f, "Not checked ({}): {}", checks.join(", "), printable(&gaps[0].why))?;
        }
        let (faults, warnings) = (self.findings.len(), self.warnings.len());
        write!(f, "{}, {}", counted(faults, "fault"), counted(warnings, "warning"))
    }
}

/// Keeps names from steering the terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// The first few, and how many more there are.
pub fn list<'a>(addresses: impl IntoIterator<Item = &'a IpAddr>) -> String {
    let mut addresses = addresses.into_iter();
    let first: Vec<_> = addresses.by_ref().take(8).map(ToString::to_string).collect();
    match addresses.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// Gathers the addresses that have the same thing wrong.
pub fn group<K: Ord>(
    cases: impl IntoIterator<Item = (K, IpAddr)>,
) -> impl Iterator<Item = (K, Vec<IpAddr>)> {
    let mut groups = std::collections::BTreeMap::<_, BTreeSet<_>>::new();
    for (key, address) in cases {
        groups.entry(key).or_default().insert(address);
    }
    groups.into_iter().map(|(key, addresses)| (key, addresses.into_iter().collect()))
}
