//! The rules that `ipvsadm-save` prints, which are also those of a script that calls `ipvsadm`.

use std::{collections::HashMap, net::SocketAddr, str::FromStr, time::Duration};

use lb_common::net::Protocol;

use super::{
    lvs::{self, Method, RealServer, VirtualServer},
    notes::{Notes, Spot},
};
use crate::config::Endpoint;

const LONG_NAMES: [(&str, &str); 18] = [
    ("--add-service", "-A"),
    ("--add-server", "-a"),
    ("--tcp-service", "-t"),
    ("--udp-service", "-u"),
    ("--fwmark-service", "-f"),
    ("--scheduler", "-s"),
    ("--sched-flags", "-b"),
    ("--persistent", "-p"),
    ("--netmask", "-M"),
    ("--ops", "-o"),
    ("--real-server", "-r"),
    ("--gatewaying", "-g"),
    ("--ipip", "-i"),
    ("--masquerading", "-m"),
    ("--weight", "-w"),
    ("--u-threshold", "-x"),
    ("--l-threshold", "-y"),
    ("--ipv6", "-6"),
];

/// A line's options, each with its value or an empty one. Whoever understands one takes it out.
struct Rule<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Rule<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_whitespace().take_while(|it| !it.starts_with('#')).peekable();
        words.next_if(|word| word.ends_with("ipvsadm"));
        words.peek().filter(|word| word.starts_with('-'))?;
        let mut options = Vec::new();
        while let Some(word) = words.next() {
            let (name, value) = word.split_once('=').unwrap_or_else(|| {
                (word, words.next_if(|next| !next.starts_with('-')).unwrap_or_default())
            });
            let short = LONG_NAMES.iter().find(|(long, _)| *long == name);
            options.push((short.map_or(name, |(_, short)| short), value));
        }
        Some(Self(options))
    }

    fn take(&mut self, name: &str) -> Option<&'a str> {
        Some(self.0.remove(self.0.iter().position(|option| option.0 == name)?).1)
    }

    fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>, String> {
        let parse = |it: &str| it.parse().map_err(|_| format!("`{name} {it}` has no valid number"));
        self.take(name).map(parse).transpose()
    }

    fn service(&mut self) -> Result<(Protocol, SocketAddr), String> {
        if self.take("-f").is_some() {
            return Err(format!("it goes by an fwmark, and {}", lvs::NO_FWMARK));
        }
        let (protocol, address) = [("-t", "TCP"), ("-u", "UDP"), ("--sctp-service", "SCTP")]
            .into_iter()
            .find_map(|(option, protocol)| Some((protocol, self.take(option)?)))
            .ok_or("it names no service with -t or -u")?;
        Ok((lvs::protocol(protocol)?, lvs::listener(endpoint(address)?)))
    }

    fn note_rest(self, spot: &Spot, notes: &mut Notes) {
        for (name, value) in self.0 {
            let why = match name {
                "--tun-nocsum" => continue,
                "-y" if value == "0" => continue,
                "-y" => lvs::NO_LOWER_THRESHOLD,
                "-o" => lvs::NO_ONE_PACKET,
                "--pe" => lvs::NO_ENGINE,
                "--tun-csum" | "--tun-remcsum" => lvs::NO_CHECKSUM,
                _ => "this option is unknown, repeated or out of place",
            };
            notes.left_out(spot, format!("`{}`", format!("{name} {value}").trim_end()), why);
        }
    }
}

pub fn recognises(text: &str) -> bool {
    text.lines().filter_map(Rule::parse).any(|rule| matches!(rule.0[0].0, "-A" | "-a"))
}

pub fn read(text: &str, file: &Spot, notes: &mut Notes) -> Vec<VirtualServer> {
    let mut servers: Vec<VirtualServer> = Vec::new();
    let mut positions = HashMap::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let spot = file.at(number);
        let mut rule = Rule::parse(line).unwrap_or(Rule(Vec::new()));
        let (what, outcome) = if rule.take("-A").is_some() {
            let added = virtual_server(&mut rule, &spot, notes).map(|server| {
                positions.entry((server.protocol, server.listeners[0])).or_insert(servers.len());
                servers.push(server);
            });
            ("this service", added)
        } else if rule.take("-a").is_some() {
            let added = rule.service().and_then(|service| {
                let position = positions.get(&service).ok_or("no -A above adds its service")?;
                servers[*position].reals.push(real_server(&mut rule, &spot)?);
                Ok(())
            });
            ("this backend", added)
        } else {
            ("this line", Err("only the rules -A and -a are read".to_owned()))
        };
        match outcome {
            Ok(()) => rule.note_rest(&spot, notes),
            Err(why) => notes.left_out(&spot, what, why),
        }
    }
    if !servers.is_empty() {
        notes.add(
            file,
            "IPVS has no health checks, so each service has `health: none`. Give it a check",
        );
    }
    servers
}

fn virtual_server(
    rule: &mut Rule,
    spot: &Spot,
    notes: &mut Notes,
) -> Result<VirtualServer, String> {
    let (protocol, listener) = rule.service()?;
    let persistence = match rule.take("-p") {
        None => None,
        Some("") => Some(lvs::PERSISTENCE),
        Some(seconds) => Some(Duration::from_secs(
            seconds.parse().map_err(|_| format!("`-p {seconds}` has no valid number"))?,
        )),
    };
    if let Some(mask) = rule.take("-M") {
        lvs::note_granularity(mask, spot, notes);
    }
    let mut hashes_port = false;
    for flag in rule.take("-b").into_iter().flat_map(|flags| flags.split(',')) {
        match lvs::is_port_flag(flag) {
            Some(is_port) => hashes_port |= is_port,
            None => notes.left_out(spot, format!("`-b {flag}`"), "this flag is unknown"),
        }
    }
    Ok(VirtualServer {
        spot: spot.clone(),
        name: None,
        listeners: [listener].into(),
        protocol,
        scheduler: rule.take("-s").unwrap_or(lvs::SCHEDULER).to_owned(),
        hashes_port,
        persistence,
        reals: Vec::new(),
    })
}

fn real_server(rule: &mut Rule, spot: &Spot) -> Result<RealServer, String> {
    let endpoint = endpoint(rule.take("-r").ok_or("it names no real server with -r")?)?;
    let method = if rule.take("-m").is_some() {
        Method::Nat
    } else if rule.take("-i").is_some() {
        Method::tunnel(rule.take("--tun-type").unwrap_or("ipip"), rule.number("--tun-port")?)
            .ok_or("its tunnel is not ipip, gre, or gue with a port")?
    } else {
        rule.take("-g");
        Method::Direct
    };
    Ok(RealServer {
        spot: spot.clone(),
        endpoint,
        method,
        weight: rule.number("-w")?.unwrap_or(1),
        most_connections: rule.number("-x")?.unwrap_or(0),
        is_sorry: false,
        check: None,
    })
}

fn endpoint(text: &str) -> Result<Endpoint, String> {
    let (address, port) = Endpoint::split(text);
    lvs::endpoint(address, port)
}
