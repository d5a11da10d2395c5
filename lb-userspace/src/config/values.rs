//! Single values, as people write them: quoted or not, and in any letter case.

use std::{
    fmt,
    marker::PhantomData,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;
use lb_common::{backend::Mode, net::Protocol, schedule::Scheduler, service::HashKey, time::Ticks};
use serde::de::{
    Deserialize, Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor,
    value::{MapAccessDeserializer, SeqAccessDeserializer},
};

use super::{
    Endpoint, Flaw, PortRange, WhenAllDown, XdpMode,
    file::{CheckType, Compare, Tracking, Via},
};
use crate::subset::Algorithm;

/// A value that is written as one word.
pub trait Parse: Sized {
    /// What to write instead of a list or a set of keys.
    const EXPECTED: &'static str;

    fn parse(text: &str) -> Result<Self, Flaw>;

    fn refuse(text: &str) -> Flaw {
        Flaw::new(
            format!("{text:?} is not {}", Self::EXPECTED),
            format!("write {}", Self::EXPECTED),
        )
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distance = |candidate: &&str| strsim::damerau_levenshtein(&word, candidate);
    let short = word.len() < 64;
    candidates
        .iter()
        .copied()
        .filter(|c| short && distance(c) <= c.len().div_ceil(3))
        .min_by_key(distance)
}

#[derive(Clone, Copy, Debug)]
pub struct Scalar<T>(pub T);

/// One word, or a set of keys.
#[derive(Debug)]
pub enum Brief<Short, Long> {
    Short(Short),
    Long(Long),
}

impl<Long> Brief<Off, Long> {
    pub fn long(self) -> Option<Long> {
        if let Self::Long(long) = self { Some(long) } else { None }
    }
}

/// A list, or its only item. An item is `None` if it is blank or was flawed.
#[derive(Debug)]
pub struct List<T>(pub Vec<Option<T>>);

/// Hands every kind of YAML scalar to `visit_str`.
macro_rules! visit_scalars {
    () => {
        visit_scalars!(visit_bool: bool, visit_u64: u64, visit_i64: i64, visit_f64: f64);
    };
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<Self::Value, E> {
            self.visit_str(&value.to_string())
        }
    )*};
}

/// Deserializes a `T`, whose visitor is `Expect<T>`.
struct Expect<T>(PhantomData<T>);

impl<'de, T: Parse> Deserialize<'de> for Scalar<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Expect::<Self>(PhantomData))
    }
}

impl<T: Parse> Visitor<'_> for Expect<Scalar<T>> {
    type Value = Scalar<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        T::parse(text.trim()).map(Scalar).map_err(E::custom)
    }

    visit_scalars!();
}

impl<'de, Short: Parse, Long: Deserialize<'de>> Deserialize<'de> for Brief<Short, Long> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Expect::<Self>(PhantomData))
    }
}

impl<'de, Short: Parse, Long: Deserialize<'de>> Visitor<'de> for Expect<Brief<Short, Long>> {
    type Value = Brief<Short, Long>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, or a set of keys", Short::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Short::parse(text.trim()).map(Brief::Short).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        Long::deserialize(MapAccessDeserializer::new(entries)).map(Brief::Long)
    }

    visit_scalars!();
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Expect::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Expect<List<T>> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list, with `- ` before each item")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        T::deserialize(text.into_deserializer()).map(|item| List(vec![Some(item)]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(List)
    }

    visit_scalars!();
}

impl Parse for String {
    const EXPECTED: &'static str = "some text on one line";

    fn parse(text: &str) -> Result<Self, Flaw> {
        let printable = !text.is_empty() && !text.contains(char::is_control);
        printable.then(|| text.to_owned()).ok_or_else(|| Self::refuse(text))
    }
}

/// A whole number within bounds.
#[derive(Clone, Copy, Debug)]
pub struct Number<const LEAST: u64, const MOST: u64>(pub u64);

impl<const LEAST: u64, const MOST: u64> Parse for Number<LEAST, MOST> {
    const EXPECTED: &'static str = "a whole number";

    fn parse(text: &str) -> Result<Self, Flaw> {
        let mend = || format!("write a whole number from {LEAST} to {MOST}, in digits alone");
        match text.replace('_', "").parse::<i128>() {
            Ok(number) => match u64::try_from(number) {
                Ok(number) if (LEAST..=MOST).contains(&number) => Ok(Self(number)),
                _ => Err(Flaw::new(format!("{number} is out of range"), mend())),
            },
            Err(_) => Err(Flaw::new(format!("{text:?} is not a whole number"), mend())),
        }
    }
}

pub type PortNumber = Number<1, 65_535>;

impl Parse for PortRange {
    const EXPECTED: &'static str = "a port from 1 to 65535, a range such as 8000-8099, or `any`";

    fn parse(text: &str) -> Result<Self, Flaw> {
        if text.eq_ignore_ascii_case("any") {
            return Ok(Self::ANY);
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err(Flaw::new(
                format!("{text:?} is no port or range of ports"),
                format!("write {}", Self::EXPECTED),
            )),
        }
    }
}

impl Parse for IpAddr {
    const EXPECTED: &'static str = "an IPv4 or IPv6 address";

    fn parse(text: &str) -> Result<Self, Flaw> {
        let address = text.parse().map(|address: Self| address.to_canonical()).map_err(|_| {
            let mend = if text.contains('/') {
                "leave out the prefix length"
            } else if text.parse::<SocketAddr>().is_ok() {
                "give the port under `port`"
            } else {
                "write an address such as 10.0.0.11 or 2001:db8::11, with no leading zeros; names are not looked up"
            };
            Flaw::new(format!("{text:?} is not an IP address"), mend)
        })?;
        let special = address.is_unspecified()
            || address.is_multicast()
            || address.is_loopback()
            || match address {
                Self::V4(address) => address.is_broadcast(),
                Self::V6(address) => address.is_unicast_link_local(),
            };
        if special {
            return Err(Flaw::new(
                format!("{address} is not an address that other hosts can be routed to"),
                "use a unicast address",
            ));
        }
        Ok(address)
    }
}

impl Parse for SocketAddr {
    const EXPECTED: &'static str = "an address and a port, such as 10.0.0.2:9180 or \"[::1]:9180\"";

    fn parse(text: &str) -> Result<Self, Flaw> {
        text.parse().ok().filter(|it: &Self| it.port() != 0).ok_or_else(|| Self::refuse(text))
    }
}

impl Parse for Endpoint {
    const EXPECTED: &'static str = "an address, with or without a port";

    fn parse(text: &str) -> Result<Self, Flaw> {
        let (address, port) = Self::split(text);
        Ok(Self {
            address: Parse::parse(address)?,
            port: port.map(PortNumber::parse).transpose()?.map(|port| port.0 as u16),
        })
    }
}

impl Parse for IpNet {
    const EXPECTED: &'static str = "an address, or a network such as 10.0.0.0/8";

    fn parse(text: &str) -> Result<Self, Flaw> {
        let network: Self = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(Into::into))
            .map_err(|_| Self::refuse(text))?;
        if network != network.trunc() {
            let mend = format!(
                "write {} for the network, or {} for the one address",
                network.trunc(),
                network.addr()
            );
            return Err(Flaw::new(format!("{network} has bits set past its prefix"), mend));
        }
        Ok(network)
    }
}

impl Parse for Duration {
    const EXPECTED: &'static str = "a time with its unit, such as 500ms, 30s or 2h4m";

    fn parse(text: &str) -> Result<Self, Flaw> {
        let duration =
            humantime::parse_duration(&text.to_lowercase()).map_err(|_| Self::refuse(text))?;
        if duration > Ticks::LONGEST.into() {
            return Err(Flaw::new(format!("{text} is too long"), "write 7d or less"));
        }
        Ok(duration)
    }
}

/// `none`, where a feature can be turned off.
#[derive(Clone, Copy, Debug)]
pub struct Off;

/// A value, or `none`.
#[derive(Clone, Copy, Debug)]
pub struct Optional<T>(pub Option<T>);

impl<T: Parse> Parse for Optional<T> {
    const EXPECTED: &'static str = T::EXPECTED;

    fn parse(text: &str) -> Result<Self, Flaw> {
        if Off::parse(text).is_ok() {
            Ok(Self(None))
        } else {
            T::parse(text).map(|value| Self(Some(value)))
        }
    }
}

/// The first and the last of a range of HTTP statuses.
#[derive(Clone, Copy, Debug)]
pub struct Statuses(pub u16, pub u16);

impl Parse for Statuses {
    const EXPECTED: &'static str = "an HTTP status such as 200, or a range such as 200-299 or 2xx";

    fn parse(text: &str) -> Result<Self, Flaw> {
        let range = text
            .to_lowercase()
            .strip_suffix("xx")
            .map_or_else(|| text.to_owned(), |class| format!("{class}00-{class}99"));
        match PortRange::parse(&range) {
            Ok(PortRange { first: first @ 100.., last: last @ ..600 }) => Ok(Self(first, last)),
            _ => Err(Self::refuse(text)),
        }
    }
}

/// A value that is one of a few words.
pub trait Keyword {
    const WORDS: &'static [&'static str];
}

macro_rules! keywords {
    ($($type:ty { $($word:literal => $value:expr),* $(,)? })*) => {$(
        impl Keyword for $type {
            const WORDS: &'static [&'static str] = &[$($word),*];
        }

        impl Parse for $type {
            const EXPECTED: &'static str = concat!("one of:", $(" ", $word),*);

            fn parse(text: &str) -> Result<Self, Flaw> {
                match text.to_lowercase().replace('_', "-").as_str() {
                    $($word => Ok($value),)*
                    _ => Err(match closest(text, Self::WORDS) {
                        Some(word) => Flaw { mend: format!("write `{word}`"), ..Self::refuse(text) },
                        None => Self::refuse(text),
                    }),
                }
            }
        }
    )*};
}

keywords! {
    bool { "true" => true, "false" => false, "yes" => true, "no" => false, "on" => true, "off" => false }
    Off { "none" => Off }
    XdpMode { "auto" => Self::Auto, "native" => Self::Native, "generic" => Self::Generic }
    Protocol { "tcp" => Self::Tcp, "udp" => Self::Udp }
    Mode { "dsr" => Self::Dsr, "nat" => Self::Nat, "full-nat" => Self::FullNat, "ipip" => Self::Ipip, "gue" => Self::Gue }
    Scheduler {
        "maglev" => Self::Maglev, "ring" => Self::Ring, "round-robin" => Self::RoundRobin, "random" => Self::Random,
        "least-connections" => Self::LeastConnections, "least-time" => Self::LeastTime,
        "two-choices" => Self::TwoChoices, "idle-first" => Self::IdleFirst,
    }
    Compare { "connections" => Self::Connections, "time" => Self::Time }
    Via { "vip" => Self::Vip, "address" => Self::Address }
    Algorithm {
        "random" => Self::Random, "round-robin" => Self::RoundRobin, "deterministic" => Self::Deterministic,
        "ringsteady" => Self::Ringsteady, "rocksteadier" => Self::Rocksteadier,
    }
    HashKey { "flow" => Self::Flow, "source-ip" => Self::SourceIp }
    Tracking { "always" => Self::Always, "never" => Self::Never }
    WhenAllDown { "reject" => Self::Reject, "use-all" => Self::UseAll }
    CheckType {
        "tcp" => Self::Tcp, "http" => Self::Http, "https" => Self::Https, "grpc" => Self::Grpc,
        "udp" => Self::Udp, "dns" => Self::Dns, "ping" => Self::Ping,
    }
}
