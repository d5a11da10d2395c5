//! How long the daemon's commands take, on configs of several sizes.

use std::{
    fs,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use weir_lab::{Value, json, rig::Rig, wait::pause};

use super::{discard, milliseconds, print, strings};

const METRICS: &str = "127.0.0.1:9180";

fn config(services: u32, backends: u32) -> Value {
    let service = |number: u32| {
        // Each pool is different, and all share their first backend.
        let others = (1..backends).map(|n| Ipv4Addr::from(0x0a40_0000 + (number * 7 + n) % 60_000));
        let backends: Vec<_> = [Ipv4Addr::new(10, 63, 0, 1)].into_iter().chain(others).collect();
        let vip = SocketAddr::from((Ipv4Addr::from(0xc612_0000 + number), 80));
        json!({"name": format!("s{number}"), "vip": vip.ip(), "port": vip.port(), "mode": "ipip", "health": "none", "backends": backends})
    };
    json!({"interfaces": ["eth0"], "metrics": METRICS, "limits": {"services": 10_001, "backends": 200_000}, "services": (0..services).map(service).collect::<Vec<_>>()})
}

pub fn run() -> Result<()> {
    let mut rows = Vec::new();
    for (services, backends) in [(1, 3), (100, 16), (1000, 16), (10_000, 16), (1, 4000)] {
        let mut rig = Rig::with(config(1, 1));
        let weir = &mut rig.weir;
        weir.run("detach");
        weir.config = config(services, backends);
        weir.write_config();
        let check =
            milliseconds(|_| drop(weir.run(&format!("check -c {}", weir.config_path().display()))));

        let began = Instant::now();
        weir.spawn(&mut weir.run_command());
        weir.wait_until_ready();
        let start = format!("{:.0}", began.elapsed().as_secs_f64() * 1e3);

        let texts: Vec<_> = (0..5)
            .map(|round| {
                weir.config["services"][0]["backends"][1] =
                    json!(Ipv4Addr::new(10, 62, 0, round + 1));
                format!("{:#}", weir.config)
            })
            .collect();
        let reload = milliseconds(|round| {
            weir.write(&texts[round as usize]);
            weir.run("reload");
        });
        let drain =
            milliseconds(|round| {
                drop(weir.run(&format!(
                    "{} s0 10.63.0.1",
                    if round % 2 == 0 { "drain" } else { "enable" }
                )));
            });
        let status = milliseconds(|_| discard(weir, "status --json"));
        let scrape = milliseconds(|_| {
            let mut stream =
                weir.namespace.enter(|| TcpStream::connect(METRICS)).expect("it listens");
            let length = stream
                .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
                .and_then(|()| io::copy(&mut stream, &mut io::sink()));
            assert!(length.expect("it answers") > u64::from(services * backends) * 100);
        });

        let pid = weir.daemon.as_ref().context("a daemon")?.0.id();
        let before = cpu_time(pid)?;
        pause(Duration::from_secs(5));
        let idle = format!("{:.1}%", cpu_time(pid)?.saturating_sub(before).as_secs_f64() * 20.0);
        rows.push(vec![
            format!("{services} x {backends}"),
            check,
            start,
            reload,
            drain,
            status,
            scrape,
            idle,
            format!("{:.0}", heap(pid)? / 1e3),
        ]);
        eprintln!("  {}", rows[rows.len() - 1].join("  "));
    }
    let header = strings([
        "Services x backends",
        "check",
        "Start",
        "reload",
        "drain",
        "status --json",
        "Scrape",
        "Idle CPU",
        "Heap, MB",
    ]);
    print("Milliseconds for each command, from its process's start to its end.", &header, 1, rows);
    Ok(())
}

pub fn cpu_time(pid: u32) -> Result<Duration> {
    Ok(nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.cast_signed()))?.now()?.into())
}

/// In kilobytes.
pub fn heap(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse().ok())
        .context("no RssAnon")
}
