//! Nanoseconds per packet in each mode and family, at each number of flows.

use anyhow::{Result, ensure};
use lb_common::flow::Kind;
use weir_lab::{Family, frames::ACK};

use super::{
    Options,
    measure::{Figures, Load, chosen, header, inside, measure, open, row, shuffled, uniform},
    print,
    traffic::{Flows, Peer, Subject},
};

pub fn run(options: &Options, peers: &[Peer]) -> Result<()> {
    let kinds = [
        ("IPv4 TCP", Flows::tcp(Family::V4)),
        ("IPv4 UDP", Flows { udp: true, ..Flows::tcp(Family::V4) }),
        ("IPv6 TCP", Flows::tcp(Family::V6)),
    ];
    let mut counts = options.flows.clone();
    counts.sort_unstable();
    let mut rows = Vec::new();
    for (mode, (name, flows)) in chosen(options).flat_map(|mode| kinds.map(|kind| (mode, kind))) {
        inside(&mut Subject::new(mode, Subject::config(mode, flows.family))?, |subject| {
            let (mut opened, mut replies) = (0, Vec::new());
            for &count in &counts {
                replies.extend(open(
                    subject,
                    peers,
                    flows,
                    std::mem::replace(&mut opened, count)..count,
                )?);
                let script = shuffled(count, |number| flows.step(number, ACK), uniform);
                let figures =
                    measure(subject, peers, &Load::of(subject.requests(flows), &script), options)?;
                rows.push(row(&[mode.name(), name, &count.to_string(), "request"], &figures));
                if mode.kind() == Kind::Nat {
                    let script = shuffled(count, |number| replies[number as usize], uniform);
                    let Figures(ours, _) =
                        measure(subject, &[], &Load::of(subject.replies(flows), &script), options)?;
                    rows.push(row(
                        &[mode.name(), name, &count.to_string(), "reply"],
                        &Figures(ours, figures.1),
                    ));
                }
                ensure!(subject.tracked(flows) == u64::from(count), "Weir has lost flows");
            }
            Ok(())
        })?;
    }
    print(
        "Nanoseconds per packet. A reply stands beside the peers' requests.",
        &header(["Mode", "Traffic", "Flows", "Packet"], peers),
        4,
        rows,
    );
    Ok(())
}
