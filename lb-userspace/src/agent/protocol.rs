//! What an agent's line means.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// All that an agent has said so far.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Advice {
    pub weight: Option<Weight>,
    pub max_connections: Option<u32>,
    pub state: State,
    /// Down whatever the health check finds.
    pub down: bool,
    /// The backend's busiest resource, from 0 to 100.
    pub load: Option<u8>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Weight {
    /// Of the configured weight.
    Percent(u32),
    Absolute(u16),
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Ready,
    /// No new connections.
    Drain,
    /// No new connections, and no health checks.
    Maint,
}

impl Advice {
    /// Applies the first line of `line`, and returns the words that meant nothing. What it does
    /// not mention stays as it was.
    pub fn hear(&mut self, line: &str) -> Vec<String> {
        (line.split(['\r', '\n']).take(1))
            .flat_map(|line| line.split([' ', '\t', ',']))
            .take_while(|word| !word.starts_with('#'))
            .filter(|word| !word.is_empty() && self.obey(&word.to_ascii_lowercase()).is_none())
            .map(str::to_owned)
            .collect()
    }

    fn obey(&mut self, word: &str) -> Option<()> {
        let percent = |text: &str| number(text.strip_suffix('%')?).map(Weight::Percent);
        match word.split_once(':') {
            Some(("weight", value)) => {
                self.weight = Some(percent(value).or(number(value).map(Weight::Absolute))?);
            }
            // As in HAProxy, zero lifts the limit.
            Some(("maxconn", value)) => {
                self.max_connections = Some(number(value)?).filter(|&limit| limit > 0);
            }
            Some(("load", value)) => self.load = Some(number(value).filter(|&load| load <= 100)?),
            Some(_) => return None,
            None => match word {
                "ready" => self.state = State::Ready,
                "drain" => self.state = State::Drain,
                "maint" => self.state = State::Maint,
                "up" => self.down = false,
                "down" | "fail" | "stopped" => self.down = true,
                _ => self.weight = Some(percent(word)?),
            },
        }
        Some(())
    }
}

/// Without a sign: `+10%` is not a change by a tenth, and must not become a tenth.
fn number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(lines: &[&str]) -> Advice {
        let mut advice = Advice::default();
        for line in lines {
            assert_eq!(advice.hear(line), [""; 0]);
        }
        advice
    }

    #[test]
    fn words_come_in_any_case_and_order_and_the_unmentioned_stays() {
        let expected = Advice {
            weight: Some(Weight::Percent(75)),
            max_connections: Some(30),
            state: State::Drain,
            down: true,
            load: Some(100),
        };
        assert_eq!(after(&["DRAIN,75%\tMaxConn:30  fail, load:100\r\n", ""]), expected);
    }

    #[test]
    fn later_words_replace_earlier_ones() {
        assert_eq!(after(&["50%", "weight:50%"]).weight, Some(Weight::Percent(50)));
        assert_eq!(after(&["50%", "weight:7"]).weight, Some(Weight::Absolute(7)));
        assert_eq!(after(&["maint stopped maxconn:5", "ready up maxconn:0"]), Advice::default());
        assert_eq!(after(&["maint", "up"]).state, State::Maint);
        assert!(after(&["down", "ready"]).down);
    }

    #[test]
    fn comments_and_further_lines_are_not_obeyed() {
        assert_eq!(after(&["up #down for a while", "up\ndown"]), Advice::default());
    }

    #[test]
    fn unknown_words_are_returned_and_the_rest_apply() {
        let odd = ["Häh", "load:101", "weight:65536", "-5%", "+5%", "%", "50", "maxconn:", "a#b"];
        let mut advice = Advice::default();
        assert_eq!(advice.hear(&format!("{} drain", odd.join(" "))), odd);
        assert_eq!(advice, Advice { state: State::Drain, ..Advice::default() });
    }
}
