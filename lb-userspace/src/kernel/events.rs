//! Carrying the program's debug events to the daemon's log.

use anyhow::Result;
use aya_log::EbpfLogger;
use lb_common::counters::Reason;
use log::{Level, Log, Metadata, Record};
use tokio::io::{Interest, unix::AsyncFd};

use crate::task::{self, Task};

const TARGET: &str = "weir::xdp";

fn are_wanted() -> bool {
    log::log_enabled!(target: TARGET, Level::Debug)
}

/// At zero, the verifier deletes the code that makes events.
pub fn level() -> u8 {
    if are_wanted() { aya_log::Level::Debug as u8 } else { 0 }
}

pub fn relay(object: &mut aya::Ebpf) -> Result<Option<Task>> {
    if !are_wanted() {
        return Ok(None);
    }
    let logger = EbpfLogger::init_with_logger(object, Wording)?;
    // SAFETY: the logger owns its descriptor, and never swaps it for another.
    let mut ring = unsafe { AsyncFd::register_with_interest(logger, Interest::READABLE) }
        .map_err(std::io::Error::from)?;
    Ok(Some(task::spawn(async move {
        while let Ok(mut ready) = ring.readable_mut().await {
            ready.get_inner_mut().flush();
            ready.clear_ready();
        }
    })))
}

/// Puts a drop's reason in place of its number.
struct Wording;

impl Log for Wording {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let text = record.args().to_string();
        match text.parse().ok().and_then(|number: usize| Reason::ALL.get(number)) {
            Some(reason) => log::debug!(target: TARGET, "dropped a packet: {}", reason.name()),
            None => log::debug!(target: TARGET, "{text}"),
        }
    }

    fn flush(&self) {}
}
