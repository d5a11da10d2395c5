//! A config in two parts: a host's own settings, and the services that a fleet shares.
//!
//! The shared part is stored as YAML whose first line gives its version. Every later Weir must open
//! each version that was ever published.

use serde_yaml::{Mapping, Value};

use super::{
    Config, Flaw, LARGEST_FILE, Limits, Place, Problems, Service, Source, fleet, validate,
    values::Brief,
};

const VERSION: u32 = 1;
/// Balancers that differed in these would send one flow to different backends.
const SHARED_KEYS: [&str; 2] = ["hash_seed", "services"];

/// What `weir publish` makes of a file.
#[derive(Debug)]
pub struct Publication {
    pub value: String,
    pub services: usize,
    /// The file's keys that are not in the value.
    pub left_out: Vec<String>,
}

/// A host's file together with a stored value.
#[derive(Debug)]
pub struct Joined {
    pub config: Config,
    /// The file's keys that the value overrides.
    pub overridden: Vec<String>,
}

impl Source {
    /// The file may be a whole config, or hold only the shared keys.
    pub fn publication(&self) -> Result<Publication, Problems> {
        let mut keys = self.keys()?;
        let mut whole = keys.clone();
        if !whole.contains_key("interfaces") {
            add_a_host(&mut whole, Limits::MOST);
        }
        let services = self.judge(whole, validate::config)?.services.len();

        let refuse = |flaw| Problems::of_file(&self.name, flaw);
        let shared = serde_yaml::to_string(&take_shared(&mut keys)).map_err(|error| {
            refuse(Flaw::new(format!("it cannot be stored: {error}"), "write it as plain YAML"))
        })?;
        if shared.len() as u64 > LARGEST_FILE {
            let cause = format!("its services take more than {} MiB", LARGEST_FILE >> 20);
            return Err(refuse(Flaw::new(cause, "split them among fleets")));
        }
        let value = format!("version: {VERSION}\n{shared}");
        Ok(Publication { value, services, left_out: names(&keys) })
    }

    /// Finds those flaws of a host's file that no services are needed to find.
    pub fn check_as_host(&self) -> Result<(), Problems> {
        self.host(None).map(drop)
    }

    /// Each flaw is blamed on the part that has it. `name` says where the value is from.
    pub fn join(&self, name: &str, value: &[u8]) -> Result<Joined, Problems> {
        let limits = self.host(None)?.config.limits;
        let Config { services, hash_seed, .. } = Self::stored(name, value)?.shared(limits)?;
        let Joined { config, overridden } = self.host(Some(&services))?;
        Ok(Joined { config: Config { hash_seed, services, ..config }, overridden })
    }

    /// A config with no services. Given those that it will have, it has `dns` too.
    fn host(&self, services: Option<&[Service]>) -> Result<Joined, Problems> {
        let top = Place::default();
        let mut keys = self.keys()?;
        let overridden = names(&take_shared(&mut keys));
        keys.insert("services".into(), Value::Sequence(Vec::new()));
        let config = self.judge(keys, |mut file, report| {
            if overridden == ["hash_seed"] {
                let cause = "`hash_seed` comes from etcd, with the services";
                report.flag(top.key("hash_seed"), cause, "move it to the file that you publish");
            }
            let given = file.dns.take().and_then(Brief::long).zip(services);
            let dns = given.and_then(|(dns, all)| fleet::dns(dns, all, &top.key("dns"), report));
            Config { dns, ..validate::config(file, report) }
        })?;
        Ok(Joined { config, overridden })
    }

    /// Only the first line is read until the version is known, so a later one may be of any form.
    fn stored(name: &str, value: &[u8]) -> Result<Self, Problems> {
        let refuse = |cause: &str, mend| Problems::of_file(name, Flaw::new(cause, mend));
        let foreign = || refuse("this is not Weir's value", "store one with `weir publish`");
        let first = value.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let version = str::from_utf8(first).ok().and_then(|line| line.strip_prefix("version:"));
        match version.and_then(|number| number.trim().parse().ok()) {
            Some(VERSION) => Ok(Self::new(name, str::from_utf8(value).map_err(|_| foreign())?)),
            Some(newer) if newer > VERSION => Err(refuse(
                &format!("it is of version {newer}, and this Weir reads up to version {VERSION}"),
                "upgrade this balancer, or publish with a Weir as old as it is",
            )),
            _ => Err(foreign()),
        }
    }

    fn shared(&self, limits: Limits) -> Result<Config, Problems> {
        let mut others = self.keys()?;
        others.remove("version");
        let mut keys = take_shared(&mut others);
        add_a_host(&mut keys, limits);
        self.judge(keys, |file, report| {
            for key in others.keys() {
                let key = key.as_str().unwrap_or_default();
                let cause = format!("{key:?} is not a key that a fleet shares");
                report.flag(Place::default().key(key), cause, "store it with `weir publish`");
            }
            validate::config(file, report)
        })
    }

    fn keys(&self) -> Result<Mapping, Problems> {
        let Value::Mapping(keys) = self.document()? else {
            let flaw = Flaw::new("it has no keys", "compare it with docs/etcd.md");
            return Err(Problems::at_line(&self.name, 1, flaw));
        };
        Ok(keys)
    }
}

fn take_shared(keys: &mut Mapping) -> Mapping {
    SHARED_KEYS.into_iter().filter_map(|key| keys.shift_remove_entry(key)).collect()
}

fn names(keys: &Mapping) -> Vec<String> {
    keys.keys().filter_map(Value::as_str).map(str::to_owned).collect()
}

/// Makes a whole config of the shared part, so that one set of rules judges both.
fn add_a_host(keys: &mut Mapping, limits: Limits) {
    let limits = [("services", limits.services), ("backends", limits.backends)];
    let limits: Mapping = limits.into_iter().map(|(key, n)| (key.into(), n.into())).collect();
    keys.insert("interfaces".into(), "any".into());
    keys.entry("limits".into()).or_insert(limits.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "interfaces: [eth0]\n";
    const SERVICES: &str = "\
x-common: &common {port: 80, mode: dsr}
services:
  - {name: web, vip: 198.51.100.1, backends: [10.0.0.11, '2001:db8::1'], <<: *common}
hash_seed: 7
";
    /// Fleets have this in their etcd. Add versions beside it, and never change it.
    const VERSION_1: &str = "\
version: 1
hash_seed: 7
services:
- name: web
  vip: 198.51.100.1
  backends:
  - 10.0.0.11
  - 2001:db8::1
  port: 80
  mode: dsr
";

    #[test]
    fn a_whole_file_and_its_shared_half_are_both_stored_as_version_1() {
        let whole = format!("\u{feff}{HOST}{SERVICES}").replace('\n', "\r\n");
        for (text, left_out) in [(&whole[..], &["interfaces"][..]), (SERVICES, &[])] {
            let publication = Source::new("f", text).publication().unwrap();
            assert_eq!(publication.value, VERSION_1);
            assert_eq!(publication.left_out, left_out);
        }
    }

    #[test]
    fn version_1_and_a_hosts_file_mean_what_the_whole_file_did() {
        let host = format!("{HOST}dns: {{listen: '10.0.0.2:53', names: {{a.example: web}}}}\n");
        let whole = Source::new("f", &format!("{host}{SERVICES}")).parse().unwrap();
        let stale = format!("{host}hash_seed: 1\nservices: []");
        for (text, overridden) in [(host, &[][..]), (stale, &SHARED_KEYS)] {
            let joined = Source::new("f", &text).join("key", VERSION_1.as_bytes()).unwrap();
            assert_eq!(joined.config, whole);
            assert_eq!(joined.overridden, overridden);
        }
    }

    #[test]
    fn each_flaw_is_blamed_on_the_part_that_has_it() {
        let (bad_port, hosts_key) = (VERSION_1.replace("80", "x"), format!("{VERSION_1}{HOST}"));
        let good = VERSION_1.as_bytes();
        for (host, value, expected) in [
            ("xdp: fast", good, "f:2: "),
            ("hash_seed: 7", good, "f:2: `hash_seed` comes from etcd"),
            ("dns: {listen: '[::]:53', names: {a: b}}", good, "f:2: there is no service \"b\""),
            ("limits: {backends: 1}", good, "key:4: there are more than 1 backends"),
            ("", bad_port.as_bytes(), "key:9: \"x\" is no port"),
            ("", hosts_key.as_bytes(), "key:11: \"interfaces\" is not a key that a fleet shares"),
            ("", b"version: 1\n", "key:1: `services` is missing"),
            ("", b"version: 2\n\xff", "key: it is of version 2"),
            ("", b"version: 1\n\xff", "key: this is not Weir's"),
            ("", b"", "key: this is not Weir's"),
        ] {
            let problems = Source::new("f", &format!("{HOST}{host}")).join("key", value);
            let message = problems.unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
