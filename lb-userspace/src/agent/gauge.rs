//! How busy this machine is.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};

pub enum Gauge {
    /// The busier of CPU and memory. It keeps the CPU's times from the last reading.
    Host(Jiffies),
    File(PathBuf),
}

#[derive(Clone, Copy, Default)]
pub struct Jiffies {
    idle: u64,
    total: u64,
}

impl Gauge {
    /// CPU use over less than a second is mostly noise.
    pub const fn interval(&self) -> Duration {
        Duration::from_millis(if matches!(self, Self::Host(_)) { 1000 } else { 100 })
    }

    /// From 0 to 100. The first reading of the CPU covers the time since boot.
    pub fn read(&mut self) -> Result<u8> {
        match self {
            Self::Host(last) => {
                let text = |path| fs::read_to_string(path).context(format!("cannot read {path}"));
                let now = jiffies(&text("/proc/stat")?).context("/proc/stat has no CPU times")?;
                let memory = memory(&text("/proc/meminfo")?)
                    .context("/proc/meminfo does not say how much memory is available")?;
                Ok(cpu(std::mem::replace(last, now), now).max(memory))
            }
            Self::File(path) => {
                let text = File::open(&path)
                    .and_then(|file| io::read_to_string(file.take(64)))
                    .with_context(|| format!("cannot read {}", path.display()))?;
                number(&text)
                    .with_context(|| format!("{} holds no number from 0 to 100", path.display()))
            }
        }
    }
}

/// More than 100 is an overloaded backend, which must not go unreported.
fn number(text: &str) -> Option<u8> {
    let load = text.trim().parse().ok().filter(|load: &f64| load.is_finite() && *load >= 0.0)?;
    u8::try_from(load.min(100.0).round() as i64).ok()
}

fn jiffies(stat: &str) -> Option<Jiffies> {
    // Later columns are the guests' time, which the first ones include.
    let columns = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace().take(8);
    let times: Vec<u64> = columns.map(|time| time.parse().ok()).collect::<Option<_>>()?;
    Some(Jiffies { idle: times.get(3)? + times.get(4)?, total: times.iter().sum() })
}

fn cpu(before: Jiffies, now: Jiffies) -> u8 {
    used(now.idle.saturating_sub(before.idle), now.total.saturating_sub(before.total))
}

fn memory(meminfo: &str) -> Option<u8> {
    let field = |name| {
        let value = meminfo.lines().find_map(|line| line.strip_prefix(name))?;
        value.split_whitespace().next()?.parse().ok()
    };
    Some(used(field("MemAvailable:")?, field("MemTotal:")?))
}

fn used(free: u64, total: u64) -> u8 {
    (total.saturating_sub(free) * 100 + total / 2).checked_div(total).unwrap_or(0) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_use_is_the_time_neither_idle_nor_waiting_since_the_last_reading() {
        let before = jiffies("cpu  100 0 100 700 100 0 0 0 50 0\ncpu0 1 2 3 4 5\n").unwrap();
        let now = jiffies("cpu  150 0 110 720 105 0 10 5 90 0\n").unwrap();
        assert_eq!([cpu(before, now), cpu(now, now)], [75, 0]);
    }

    #[test]
    fn memory_that_can_be_reclaimed_is_not_in_use() {
        assert_eq!(memory("MemTotal:  1000 kB\nMemFree: 10 kB\nMemAvailable: 600 kB\n"), Some(40));
        assert_eq!(memory("MemTotal:  1000 kB\n"), None);
    }

    #[test]
    fn a_load_file_is_rounded_and_capped() {
        assert_eq!(["41.6\n", "250", "0"].map(number), [42, 100, 0].map(Some));
        assert_eq!(["", "-1", "NaN", "busy"].map(number), [None; 4]);
    }

    #[test]
    fn this_host_can_be_measured() {
        assert!(Gauge::Host(Jiffies::default()).read().unwrap() <= 100);
    }
}
