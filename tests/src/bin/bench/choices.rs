//! What a SYN costs under each scheduler, in a small pool and a large one.

use anyhow::Result;
use weir_lab::{Family, Mode, frames::SYN, json};

use super::{
    Options,
    measure::{Load, inside, measure},
    print, strings,
    traffic::{Flows, Subject},
};

pub fn run(options: &Options) -> Result<()> {
    let flows = Flows::tcp(Family::V4);
    let script: Vec<_> = (0..8192).map(|number| flows.step(number, SYN)).collect();
    let mut rows = Vec::new();
    for scheduler in [
        "maglev",
        "ring",
        "round-robin",
        "random",
        "least-connections",
        "two-choices",
        "idle-first",
    ] {
        let cost = |backends: u32| {
            let backends: Vec<_> =
                (0..backends).map(|n| std::net::Ipv4Addr::from(0x0a40_0001 + n)).collect();
            let service = json!({"name": "web", "vip": "198.51.100.1", "port": 80, "mode": "ipip", "scheduler": scheduler, "health": "none", "backends": backends});
            inside(
                &mut Subject::new(
                    Mode::Ipip,
                    json!({"interfaces": ["eth0"], "services": [service]}),
                )?,
                |subject| {
                    let load =
                        Load { stride: 0x9e37_79b9, ..Load::of(subject.requests(flows), &script) };
                    Ok(format!(
                        "{:.0}",
                        measure(
                            subject,
                            &[],
                            &load,
                            &Options { packets: options.packets / 10, ..options.clone() }
                        )?
                        .0
                    ))
                },
            )
        };
        rows.push(vec![scheduler.to_owned(), cost(64)?, cost(4000)?]);
    }
    print(
        "Nanoseconds for a SYN in ipip, with the choice of its backend.",
        &strings(["Scheduler", "64 backends", "4,000"]),
        1,
        rows,
    );
    Ok(())
}
