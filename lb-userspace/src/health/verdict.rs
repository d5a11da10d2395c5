//! From single results to a verdict.

use serde::{Deserialize, Serialize};

use crate::clock::Moment;

/// What one probe found: that all is well, or what is not.
pub type Outcome = Result<(), String>;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Verdict {
    pub up: bool,
    pub since: Moment,
    /// The last failure, if it is down.
    pub failure: Option<String>,
}

pub struct Judge {
    up: Option<bool>,
    /// Results in a row that disagree with the verdict.
    dissent: u32,
    rise: u32,
    fall: u32,
}

impl Judge {
    pub fn new(up: Option<bool>, rise: u32, fall: u32) -> Self {
        Self { up, dissent: 0, rise, fall }
    }

    /// Returns a verdict if it is new. The very first result decides alone.
    pub fn hear(&mut self, outcome: Outcome, now: Moment) -> Option<Verdict> {
        let up = outcome.is_ok();
        self.dissent = if self.up == Some(up) { 0 } else { self.dissent + 1 };
        if self.up.is_some() && self.dissent < if up { self.rise } else { self.fall } {
            return None;
        }
        (self.up, self.dissent) = (Some(up), 0);
        Some(Verdict { up, since: now, failure: outcome.err() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `+` passes and `-` fails; `U` and `D` are new verdicts.
    fn verdicts(up: Option<bool>, results: &str) -> String {
        let mut judge = Judge::new(up, 2, 3);
        let hear = |result| match judge
            .hear(if result == '+' { Ok(()) } else { Err(String::new()) }, Moment::default())
        {
            Some(verdict) if verdict.up => 'U',
            Some(_) => 'D',
            None => '.',
        };
        results.chars().map(hear).collect()
    }

    #[test]
    fn the_first_result_decides_and_later_ones_count_in_a_row() {
        assert_eq!(verdicts(None, "+--+---+-++"), "U.....D...U");
        assert_eq!(verdicts(None, "-++"), "D.U");
    }

    #[test]
    fn an_inherited_verdict_stands_like_any_other() {
        assert_eq!(verdicts(Some(false), "-++"), "..U");
    }
}
