//! The file as a tree. Whoever understands a statement takes it out, and what is left gets a note,
//! so nothing can be lost silently.

use std::{mem, str::FromStr, time::Duration};

use super::{lines::Line, words::Word};
use crate::{
    control::Failure,
    import::{
        lvs,
        notes::{Notes, Spot},
    },
};

const DEEPEST: usize = 16;

/// A statement, with those between its braces.
pub struct Block {
    pub spot: Spot,
    pub keyword: String,
    pub values: Vec<String>,
    pub inner: Vec<Block>,
}

impl Block {
    fn new(spot: &Spot, keyword: String) -> Self {
        Self { spot: spot.clone(), keyword, values: Vec::new(), inner: Vec::new() }
    }

    pub fn parse(lines: Vec<Line>, file: &Spot) -> Result<Self, Failure> {
        let (mut current, mut around) = (Self::new(file, String::new()), Vec::new());
        for Line { spot, words } in lines {
            let mut is_first = true;
            for word in words {
                let starts = mem::replace(&mut is_first, !matches!(word, Word::Text(_)));
                match word {
                    Word::Text(text) => match current.inner.last_mut() {
                        Some(statement) if !starts => statement.values.push(text),
                        _ => current.inner.push(Self::new(&spot, text)),
                    },
                    Word::Open if around.len() == DEEPEST => {
                        return Err(spot.refuse(format!("blocks are nested over {DEEPEST} deep")));
                    }
                    Word::Open => {
                        let block = current
                            .inner
                            .pop()
                            .ok_or_else(|| spot.refuse("this `{` follows no keyword"))?;
                        around.push(mem::replace(&mut current, block));
                    }
                    Word::Close => {
                        let outer =
                            around.pop().ok_or_else(|| spot.refuse("this `}` closes no block"))?;
                        let block = mem::replace(&mut current, outer);
                        current.inner.push(block);
                    }
                }
            }
        }
        if around.is_empty() {
            Ok(current)
        } else {
            Err(current.spot.refuse(format!("`{}` is never closed; add its `}}`", current.keyword)))
        }
    }

    pub fn value(&self, index: usize) -> Option<&str> {
        self.values.get(index).map(String::as_str)
    }

    pub fn take_all(&mut self, keywords: &[&str]) -> Vec<Self> {
        self.inner.extract_if(.., |it| keywords.contains(&it.keyword.as_str())).collect()
    }

    /// Reads a setting that has these synonyms. As in keepalived, the last valid one counts.
    pub fn take<T>(
        &mut self,
        keywords: &[&str],
        notes: &mut Notes,
        read: impl Fn(&[&str]) -> Option<T>,
    ) -> Option<(Spot, T)> {
        let mut found = None;
        for setting in self.take_all(keywords) {
            let values: Vec<_> = setting.values.iter().map(String::as_str).collect();
            let Some(value) = read(&values).filter(|_| setting.inner.is_empty()) else {
                let what = format!("`{} {}`", setting.keyword, values.join(" "));
                notes.left_out(&setting.spot, what, "this is not a value that it takes");
                continue;
            };
            if let Some((earlier, _)) = found.replace((setting.spot, value)) {
                notes.left_out(&earlier, format!("`{}`", setting.keyword), "it is set again below");
            }
        }
        found
    }

    /// Reads a setting of one word.
    pub fn get<T: FromStr>(&mut self, keywords: &[&str], notes: &mut Notes) -> Option<T> {
        self.locate(keywords, notes).map(|(_, value)| value)
    }

    pub fn locate<T: FromStr>(
        &mut self,
        keywords: &[&str],
        notes: &mut Notes,
    ) -> Option<(Spot, T)> {
        self.take(
            keywords,
            notes,
            |values| if let [word] = values { word.parse().ok() } else { None },
        )
    }

    pub fn seconds(&mut self, keyword: &str, notes: &mut Notes) -> Option<Duration> {
        let read = |values: &[&str]| {
            let [word] = values else { return None };
            let micros = word.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0)? * 1e6;
            Duration::try_from_secs_f64(micros.round()).ok().map(|time| time / 1_000_000)
        };
        self.take(&[keyword], notes, read).map(|(_, time)| time)
    }

    /// Notes the words on its first line after those that were read.
    pub fn note_values_from(&self, index: usize, notes: &mut Notes) {
        if let Some(rest @ [_, ..]) = self.values.get(index..) {
            notes.left_out(
                &self.spot,
                format!("`{}`", rest.join(" ")),
                "it has no place on this line",
            );
        }
    }

    pub fn note_rest(&self, notes: &mut Notes) {
        for statement in &self.inner {
            notes.left_out(
                &statement.spot,
                format!("`{}`", statement.keyword),
                why(&statement.keyword),
            );
        }
    }
}

fn why(keyword: &str) -> &'static str {
    match keyword {
        "notify_up" | "notify_down" | "quorum_up" | "quorum_down" | "omega" | "smtp_alert" => {
            "Weir runs no scripts and sends no mail; alert on its metrics"
        }
        "quorum" | "hysteresis" => "Weir serves while any backend is up",
        "alpha" | "warmup" | "fast_recovery" => {
            "Weir probes a new backend at once, and its first result decides"
        }
        "inhibit_on_failure" | "sorry_server_inhibit" => {
            "Weir always lets the TCP connections of a failed backend go on"
        }
        "ha_suspend" => "Weir probes whether or not this host has the VIP",
        "ops" => lvs::NO_ONE_PACKET,
        "persistence_engine" => lvs::NO_ENGINE,
        "lthreshold" => lvs::NO_LOWER_THRESHOLD,
        "digest" => "Weir compares no digests; put some of the page's text in `body`",
        "bindto" | "bind_port" | "bind_if" | "fwmark" => {
            "Weir sends probes as the host's routes say"
        }
        "enable_sni" | "sni_name" => "Weir always sends `host` as the SNI",
        "http_protocol" | "tls_compliant" | "log_all_failures" | "hashed" | "flag-3"
        | "snmp_name" | "helo_name" | "host" | "min_reply_length" | "max_reply_length" => {
            "Weir has no such setting"
        }
        "nat_mask" => "keepalived ignores it too",
        "SSL" => "Weir's probes present no certificate; see `verify` and `ca_file`",
        "global_defs" => "it sets up keepalived; for `lvs_timeouts`, give each service `timeouts`",
        "static_ipaddress" | "static_routes" | "static_rules" | "track_group" | "track_file"
        | "bfd_instance" | "garp_group" | "net_namespace" | "instance" => {
            "it sets up keepalived or the host, not a service"
        }
        _ if keyword.starts_with("vrrp_") => "Weir speaks no VRRP; keep keepalived for it",
        _ if keyword.starts_with("regex") => "`body` is plain text that must be there",
        _ if keyword.starts_with(['~', '$']) => "it cannot be expanded; write it out",
        _ => "this keyword is unknown here",
    }
}
