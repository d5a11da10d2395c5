//! A config as a person would write it, without the keys that have their defaults.

use std::{fmt::Display, time::Duration};

use lb_common::{net::Protocol, schedule::Scheduler};

use super::{
    convert::Service,
    lvs::{Check, Method, Probe},
};
use crate::config::{Backend, Limits};

/// Keys in their order, each with its value as YAML.
#[derive(Default)]
struct Keys(Vec<String>);

impl Keys {
    fn add(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.0.push(format!("{key}: {value}"));
        self
    }

    fn add_some(&mut self, key: &str, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.add(key, value),
            None => self,
        }
    }

    /// `lines` go below the key.
    fn nest(&mut self, key: &str, lines: impl IntoIterator<Item = String>) {
        let start = self.0.len();
        self.0.push(format!("{key}:"));
        self.0.extend(lines.into_iter().map(|line| format!("  {line}")));
        if self.0.len() == start + 1 {
            self.0[start] += " []";
        }
    }

    fn on_one_line(&self) -> String {
        format!("{{{}}}", self.0.join(", "))
    }
}

pub fn config(interfaces: &[String], doubt: Option<&str>, services: &[Service]) -> String {
    let doubt = doubt.map(|doubt| format!("  # {doubt}: check it")).unwrap_or_default();
    let mut top = Keys::default();
    top.add("interfaces", list(interfaces) + &doubt);

    let backends = services.iter().map(|service| service.backends.len()).sum();
    let above = |count: usize, default: u32| (count > default as usize).then_some(count);
    let mut limits = Keys::default();
    limits
        .add_some("services", above(services.len(), Limits::DEFAULT.services))
        .add_some("backends", above(backends, Limits::DEFAULT.backends));
    top.add_some("limits", (!limits.0.is_empty()).then(|| limits.on_one_line()));

    let services: Vec<_> =
        services.iter().map(|it| format!("  - {}\n", service(it).0.join("\n    "))).collect();
    format!("{}\nservices:\n{}", top.0.join("\n"), services.join("\n"))
}

fn service(service: &Service) -> Keys {
    let (mode, gue_port) = match service.method {
        Method::Nat => ("nat", None),
        Method::Direct => ("dsr", None),
        Method::Ipip => ("ipip", None),
        Method::Gue { port } => ("gue", Some(port)),
        Method::Gre => ("gre", None),
    };
    let mut keys = Keys::default();
    keys.add("name", text(&service.name))
        .add("vip", item_or_list(&service.vips))
        .add("port", service.ports)
        .add_some("protocol", (service.protocol == Protocol::Udp).then_some("udp"))
        .add("mode", mode)
        .add_some("gue_port", gue_port)
        .add_some(
            "scheduler",
            (service.scheduler != Scheduler::Maglev).then(|| service.scheduler.name()),
        )
        .add_some("hash", service.hashes_address_alone.then_some("source-ip"))
        .add_some("affinity", service.affinity.map(time));
    match &service.check {
        Some(check) => keys.nest("health", health(check, service.method).0),
        None => _ = keys.add("health", "none"),
    }
    keys.nest("backends", service.backends.iter().map(|it| format!("- {}", backend(it))));
    keys
}

fn health(check: &Check, method: Method) -> Keys {
    let mut keys = Keys::default();
    match &check.probe {
        Probe::Tcp => keys.add("type", "tcp"),
        Probe::Ping => keys.add("type", "ping"),
        Probe::Dns { name } => keys.add("type", "dns").add_some("name", name.as_ref().map(text)),
        Probe::Udp { send, expect } => keys
            .add("type", "udp")
            .add_some("send", send.as_ref().map(text))
            .add_some("expect", expect.as_ref().map(text)),
        Probe::Http { tls, path, host, statuses, body } => keys
            .add("type", if *tls { "https" } else { "http" })
            .add("path", text(path))
            .add_some("host", host.as_ref().map(text))
            .add("status", item_or_list(statuses))
            .add_some("body", body.as_ref().map(text))
            // keepalived accepts any certificate.
            .add_some("verify", tls.then_some(false)),
    };
    keys.add_some("port", check.port)
        .add_some("via", (method != Method::Nat && !check.via_vip).then_some("address"))
        .add("interval", time(check.interval))
        .add("timeout", time(check.timeout))
        .add("rise", 1)
        .add("fall", check.fall);
    keys
}

fn backend(backend: &Backend) -> String {
    let mut keys = Keys::default();
    keys.add("address", text(backend.endpoint))
        .add_some("weight", Some(backend.weight).filter(|&weight| weight != 1))
        .add_some("max_connections", backend.max_connections)
        .add_some("backup", backend.backup.then_some(true));
    if keys.0.len() == 1 { text(backend.endpoint) } else { keys.on_one_line() }
}

fn time(time: Duration) -> String {
    humantime::format_duration(time).to_string().replace(' ', "")
}

fn list(items: &[impl Display]) -> String {
    format!("[{}]", items.iter().map(text).collect::<Vec<_>>().join(", "))
}

fn item_or_list(items: &[impl Display]) -> String {
    if let [item] = items { text(item) } else { list(items) }
}

/// Bare if it reads back the same anywhere, and otherwise in JSON's quotes, which are YAML's too.
fn text(value: impl Display) -> String {
    let text = value.to_string();
    let is_tame = |it: char| it.is_ascii_alphanumeric() || "/._-:".contains(it);
    let is_bare = text.chars().all(is_tame)
        && !text.starts_with('-')
        && (!text.contains(':') || text.parse::<std::net::SocketAddrV4>().is_ok())
        && match serde_yaml::from_str(&text) {
            Ok(serde_yaml::Value::String(_)) => true,
            Ok(serde_yaml::Value::Number(number)) => number.is_u64() && number.to_string() == text,
            _ => false,
        };
    if is_bare { text } else { serde_json::Value::from(text).to_string() }
}
