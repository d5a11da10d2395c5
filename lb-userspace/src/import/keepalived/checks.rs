//! A real server's checkers. Weir has one check for a service, so the first that fits is kept.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use super::block::Block;
use crate::{
    config::Endpoint,
    import::{
        lvs::{Check, Probe},
        notes::Notes,
    },
};

const DELAY_LOOP: Duration = Duration::from_mins(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// What a virtual server sets for its real servers, and they for their checkers.
#[derive(Clone, Default)]
pub struct Inherited {
    interval: Option<Duration>,
    timeout: Option<Duration>,
    retries: Option<u32>,
    pause: Option<Duration>,
    host: Option<String>,
}

impl Inherited {
    pub fn within(&self, block: &mut Block, notes: &mut Notes) -> Self {
        Self {
            interval: block.seconds("delay_loop", notes).or(self.interval),
            timeout: block.seconds("connect_timeout", notes).or(self.timeout),
            retries: block.get(&["retry", "nb_get_retry"], notes).or(self.retries),
            pause: block.seconds("delay_before_retry", notes).or(self.pause),
            host: block.get(&["virtualhost"], notes).or_else(|| self.host.clone()),
        }
    }
}

pub fn take(
    real: &mut Block,
    endpoint: Endpoint,
    vips: &[SocketAddr],
    inherited: &Inherited,
    notes: &mut Notes,
) -> Option<Check> {
    for checker in real.take_all(&["MISC_CHECK", "FILE_CHECK", "BFD_CHECK"]) {
        let why = "Weir has nothing like it; use `health` or an `agent`";
        notes.left_out(&checker.spot, format!("`{}`", checker.keyword), why);
    }
    let kinds =
        ["TCP_CHECK", "HTTP_GET", "SSL_GET", "SMTP_CHECK", "DNS_CHECK", "UDP_CHECK", "PING_CHECK"];
    let mut kept = None;
    for mut checker in real.take_all(&kinds) {
        let what = format!("`{}`", checker.keyword);
        if kept.is_some() {
            notes.left_out(&checker.spot, what, "a service has one check, and the first is kept");
            continue;
        }
        let target =
            checker.get::<IpAddr>(&["connect_ip"], notes).filter(|it| *it != endpoint.address);
        if target.is_some_and(|target| vips.iter().all(|vip| vip.ip() != target)) {
            notes.left_out(&checker.spot, what, "its `connect_ip` is not the backend");
            continue;
        }
        kept = Some(check(&mut checker, endpoint, target.is_some(), inherited, notes));
        checker.note_values_from(0, notes);
        checker.note_rest(notes);
    }
    kept
}

fn check(
    checker: &mut Block,
    endpoint: Endpoint,
    via_vip: bool,
    inherited: &Inherited,
    notes: &mut Notes,
) -> Check {
    let settings = inherited.within(checker, notes);
    let interval = settings.interval.unwrap_or(DELAY_LOOP);
    let second = Duration::from_secs(1);
    let (probe, retries, pause) = match checker.keyword.as_str() {
        "HTTP_GET" | "SSL_GET" => (http(checker, settings.host, notes), 1, 3 * second),
        "DNS_CHECK" => (dns(checker, notes), 3, interval),
        "UDP_CHECK" => (udp(checker, notes), 1, second),
        "PING_CHECK" => (Probe::Ping, 1, second),
        "SMTP_CHECK" => {
            notes.add(&checker.spot, "`SMTP_CHECK` becomes a `tcp` check, which only connects");
            (Probe::Tcp, 1, second)
        }
        _ => (Probe::Tcp, 1, second),
    };
    let (retries, pause) = (settings.retries.unwrap_or(retries), settings.pause.unwrap_or(pause));
    if retries > 0 && pause != interval {
        let note = format!(
            "a failed check is repeated after its `interval` of {interval:?}, not after {pause:?}"
        );
        notes.add(&checker.spot, note);
    }
    Check {
        probe,
        port: checker.get(&["connect_port"], notes).or(endpoint.port),
        via_vip,
        interval,
        timeout: settings.timeout.unwrap_or(CONNECT_TIMEOUT),
        fall: retries.saturating_add(1),
    }
}

fn http(checker: &mut Block, mut host: Option<String>, notes: &mut Notes) -> Probe {
    let (mut path, mut statuses, mut body) = (None, Vec::new(), None);
    let mut urls = checker.take_all(&["url"]).into_iter();
    if let Some(mut url) = urls.next() {
        path = url.get(&["path"], notes);
        host = url.get(&["virtualhost"], notes).or(host);
        statuses.extend(url.take_all(&["status_code"]).into_iter().flat_map(|it| it.values));
        let is_plain = |it: &Block| {
            !it.keyword.starts_with("regex")
                || it.value(0).is_some_and(|text| {
                    it.keyword == "regex" && !text.contains(|it| r"\^$.|?*+()[]{}".contains(it))
                })
        };
        if url.inner.iter().all(is_plain) {
            body = url.get(&["regex"], notes);
        }
        url.note_values_from(0, notes);
        url.note_rest(notes);
    } else {
        notes.add(&checker.spot, "this check has no `url`, so it gets /");
    }
    for url in urls {
        notes.left_out(&url.spot, "this `url`", "a check has one `path`, and the first is kept");
    }
    if statuses.is_empty() {
        statuses.push("2xx".to_owned());
    }
    let path = path.unwrap_or_else(|| "/".to_owned());
    Probe::Http { tls: checker.keyword == "SSL_GET", path, host, statuses, body }
}

fn dns(checker: &mut Block, notes: &mut Notes) -> Probe {
    let name = checker.get::<String>(&["name"], notes).filter(|name| name != ".");
    let kind = checker.get(&["type"], notes).unwrap_or_else(|| "SOA".to_owned());
    if name.is_none() {
        notes.add(
            &checker.spot,
            "with no `name`, the `dns` check passes on any answer but SERVFAIL",
        );
    } else if !kind.eq_ignore_ascii_case("A") {
        notes.add(&checker.spot, format!("the `dns` check asks for an A record, not for {kind}"));
    }
    Probe::Dns { name }
}

fn udp(checker: &mut Block, notes: &mut Notes) -> Probe {
    let mut text = |keyword, is_fit: fn(&str) -> bool, why| {
        let (spot, text) = checker.take(&[keyword], notes, |words| Some(unhex(words)))?;
        let text = text.filter(|text| is_fit(text));
        if text.is_none() {
            notes.left_out(&spot, format!("`{keyword}`"), why);
        }
        text
    };
    Probe::Udp {
        send: text("payload", |_| true, "`send` is text"),
        expect: text(
            "require_reply",
            |text| !text.trim().is_empty() && !text.trim().contains(char::is_control),
            "Weir requires a reply only with some text to `expect`",
        )
        .map(|text| text.trim().to_owned()),
    }
}

/// Each word is pairs of digits, of which the last may be a single one.
fn unhex(words: &[&str]) -> Option<String> {
    let pairs = words.iter().flat_map(|word| word.as_bytes().chunks(2));
    let bytes = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    String::from_utf8(bytes.collect::<Option<_>>()?).ok()
}
