//! The lab's commands. `cargo xtask` builds this and runs it as root.

mod bench;
mod demo;

use std::sync::atomic::Ordering;

use anyhow::Result;
use clap::Parser;
use nix::sys::signal::{SigHandler, Signal, signal};
use weir_lab::{backend, wait::INTERRUPTED};

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Command {
    /// Balance real requests in a lab, and show a failover
    #[command(name = "run")]
    Demo(demo::Options),
    /// Measure nanoseconds per packet
    Bench(bench::Options),
    #[command(hide = true)]
    Backend(backend::Options),
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Backend(options) => backend::serve(options),
        Command::Demo(options) => interruptible(|| demo::run(&options)),
        Command::Bench(options) => interruptible(|| bench::run(&options)),
    }
}

/// Turns Ctrl-C into an unwinding, which takes the lab down.
fn interruptible(work: impl FnOnce() -> Result<()>) -> Result<()> {
    extern "C" fn note(_: i32) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for number in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // SAFETY: the handler only sets a flag.
        unsafe { signal(number, SigHandler::Handler(note)) }?;
    }
    std::panic::set_hook(Box::new(|panic| {
        let interrupted = INTERRUPTED.load(Ordering::Relaxed);
        eprintln!(
            "{}",
            if interrupted {
                "\nInterrupted. Cleaning up."
            } else {
                panic.payload_as_str().unwrap_or("panicked")
            }
        );
    }));
    work()
}
