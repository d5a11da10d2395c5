//! Real connections, from a distant client, during a flood of SYNs from made-up sources.

use std::{
    net::SocketAddr,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tun_rs::SyncDevice;

use crate::{
    Family, Lab, Mode, Setup,
    client::Connection,
    driver::{Driver, Template, step},
    frames::SYN,
    json,
    lab::Subnet,
    namespace::Namespace,
    process::on_both_cpus,
    rig::attached,
    wait::End,
};

const DELAY: Duration = Duration::from_millis(100);
const CLIENTS: usize = 25;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Options {
    /// SYNs a second
    #[arg(long, default_value_t = 1_000_000)]
    pub rate: u32,
    /// How long the flood lasts
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=600))]
    pub seconds: u64,
    /// Connections to hold
    #[arg(long, default_value_t = 1000)]
    pub connections: usize,
}

#[derive(Debug)]
pub struct Report {
    /// The SYNs a second that were in fact sent.
    pub rate: f64,
    pub connects: usize,
    /// Those that needed no second SYN, and then worked.
    pub at_first_try: usize,
}

/// Fails if a held connection is lost.
pub fn run(mode: Mode, options: Options) -> Result<Report> {
    crate::process::raise_descriptor_limit();
    let mut lab = Lab::build(Setup::new(mode, Family::V4));
    lab.weir.config["limits"] = json!({});
    if mode == Mode::FullNat {
        // The sizing rule in docs/modes.md.
        let addresses =
            (options.connections + 2 * options.rate as usize).div_ceil(21_000 * lab.backends.len());
        lab.weir.set(
            "snat",
            json!(
                (1..=addresses as u8)
                    .map(|host| Subnet::SOURCES.host(Family::V4, host))
                    .collect::<Vec<_>>()
            ),
        );
    }
    lab.weir.start();
    let held = lab.client.hold(lab.vip(), options.connections);
    let (near, far) = delay_line(&lab)?;

    let over = AtomicBool::new(false);
    let running = || !over.load(Ordering::Relaxed);
    let report = thread::scope(|scope| {
        let (queue, delayed) = mpsc::channel();
        let relaying = &over;
        scope.spawn(move || take(&near, &queue, relaying));
        scope.spawn(move || {
            for (due, packet) in delayed {
                thread::sleep(Instant::saturating_duration_since(&due, Instant::now()));
                _ = far.send(&packet);
            }
        });

        let _end = End(&over);
        let flood = scope.spawn(|| {
            on_both_cpus(|cpu| {
                send_syns(&lab, cpu as u16, Options { rate: options.rate / 2, ..options })
            })
            .into_iter()
            .sum::<Result<f64>>()
        });
        let deadline =
            Instant::now() + Duration::from_secs(options.seconds).saturating_sub(4 * DELAY);
        let lab = &lab;
        let client = move || {
            std::iter::from_fn(|| {
                (Instant::now() < deadline && running()).then(|| connects_at_once(lab))
            })
            .collect::<Vec<_>>()
        };
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        while !flood.is_finished() {
            held.iter().try_for_each(Connection::ping).context("lost a held connection")?;
            crate::wait::pause(Duration::from_millis(500));
        }
        let outcomes: Vec<_> = clients
            .into_iter()
            .flat_map(|client| client.join().expect("the thread does not panic"))
            .collect();
        let rate = flood.join().expect("the thread does not panic")?;
        anyhow::Ok(Report {
            rate,
            connects: outcomes.len(),
            at_first_try: outcomes.iter().filter(|&&ok| ok).count(),
        })
    })?;
    held.iter().try_for_each(Connection::ping).context("lost a held connection")?;
    Ok(report)
}

/// Sends all that the client's second address sends through a pair of TUN devices.
fn delay_line(lab: &Lab) -> Result<(SyncDevice, SyncDevice)> {
    let tun = |namespace: &Namespace| {
        namespace.enter(|| tun_rs::DeviceBuilder::new().name("delay").build_sync())
    };
    let ends = (tun(&lab.client.namespace)?, tun(&lab.router)?);
    lab.client.namespace.ip(&format!(
        "rule add from {} table 100\nroute add default dev delay table 100",
        lab.client_address(3)
    ));
    Ok(ends)
}

fn take(near: &SyncDevice, queue: &mpsc::Sender<(Instant, Vec<u8>)>, over: &AtomicBool) {
    use nix::poll::{PollFd, PollFlags, poll};
    use std::os::fd::AsFd;
    let mut buffer = [0; 2048];
    while !over.load(Ordering::Relaxed) {
        if poll(&mut [PollFd::new(near.as_fd(), PollFlags::POLLIN)], 50_u8) == Ok(1)
            && let Ok(length) = near.recv(&mut buffer)
        {
            _ = queue.send((Instant::now() + DELAY, buffer[..length].to_vec()));
        }
    }
}

fn connects_at_once(lab: &Lab) -> bool {
    // Linux repeats a SYN after a second.
    let stream = lab.client.dial(
        Some(SocketAddr::new(lab.client_address(3), 0)),
        lab.vip(),
        Duration::from_secs(1),
    );
    stream.and_then(Connection::greet).is_ok()
}

/// Sends one CPU's share, as a network card would spread it. Returns the rate that it reached.
fn send_syns(lab: &Lab, cpu: u16, options: Options) -> Result<f64> {
    const BURST: u32 = 4096;
    let (program, ifindex) = attached(lab.balancer(), "eth0");
    let template = Template {
        from: lab.client_address(9),
        to: lab.vip().ip(),
        udp: false,
        length: 0,
        interface: (lab.balancer().mac("eth0"), ifindex),
    };
    let mut driver = Driver::load()?;
    driver.set_script(
        &(0..BURST)
            .map(|port| step((template.from, 1024 + 2 * port as u16 + cpu).into(), lab.vip(), SYN))
            .collect::<Vec<_>>(),
    );
    driver.stride = 0x9e37_79b9;

    let (began, mut sent) = (Instant::now(), 0_u32);
    lab.balancer().enter(|| {
        while began.elapsed().as_secs() < options.seconds {
            // Each run waits in the kernel before it starts, so it takes the next while's share too.
            let due = (began.elapsed() + 2 * DELAY).as_secs_f64() * f64::from(options.rate)
                - f64::from(sent);
            let bursts = (1..=64)
                .take_while(|bursts| f64::from(bursts * BURST) <= due + f64::from(BURST))
                .count() as u32;
            if bursts == 0 {
                thread::sleep(Duration::from_millis(1));
            } else {
                driver.send(&program, &template, bursts * BURST)?;
                sent += bursts * BURST;
            }
        }
        Ok(f64::from(sent) / began.elapsed().as_secs_f64())
    })
}
