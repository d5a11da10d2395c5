//! Numbers in a few cells: digits, bars and graphs.

use super::board::History;

/// At most five characters, as in `7`, `0.4`, `12.3k` or `456M`.
pub fn brief(mut number: f32) -> String {
    let mut prefixes = ["k", "M", "G", "T", "P", "E"].into_iter();
    let mut prefix = "";
    while number >= 999.5
        && let Some(next) = prefixes.next()
    {
        (number, prefix) = (number / 1000.0, next);
    }
    let has_tenths = if prefix.is_empty() { number > 0.0 && number < 0.95 } else { number < 99.95 };
    format!("{number:.*}{prefix}", usize::from(has_tenths))
}

/// The latest rate, or a dash until there is one.
pub fn latest(history: &History) -> String {
    history.now().map_or_else(|| "-".to_owned(), brief)
}

/// How many of `steps` a fraction fills. Only nothing fills none.
#[expect(clippy::cast_sign_loss, reason = "a fraction is not negative, and NaN casts to 0")]
pub fn filled(fraction: f32, steps: usize) -> usize {
    let filled = (fraction * steps as f32).round() as usize;
    filled.max(usize::from(fraction > 0.0)).min(steps)
}

/// The latest `width` rates, newest first, in `steps` of the highest of them, which comes too.
pub fn scaled(history: &History, width: usize, steps: usize) -> (Vec<usize>, f32) {
    let rates = history.0.iter().take(width);
    let peak = rates.clone().copied().fold(0.0, f32::max);
    (rates.map(|rate| filled(rate / peak, steps)).collect(), peak)
}

/// A graph on one line, with the newest rate at its right. It stays clear of the line above.
pub fn trend(history: &History, width: usize) -> String {
    const LEVELS: [char; 7] = [' ', '▁', '▂', '▃', '▄', '▅', '▆'];
    let (levels, _) = scaled(history, width, LEVELS.len() - 1);
    let graph: String = levels.into_iter().rev().map(|level| LEVELS[level]).collect();
    format!("{graph:>width$}")
}
