//! What probing costs, and how soon a verdict reaches the table.

use std::{
    io::{Read, Write},
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use weir_lab::{
    Family, Lab, Mode, Setup, Value,
    frames::{Packet, SYN, Transport},
    json,
    rig::{Fate, attached, test_run},
    wait::pause,
};

use super::{control::cpu_time, median};

pub fn run() -> Result<()> {
    for mode in [Mode::FullNat, Mode::Dsr] {
        probing(mode)?;
    }
    [1, 1000].into_iter().try_for_each(verdicts)
}

/// One host stands in for all the backends, by holding all their addresses.
fn probing(mode: Mode) -> Result<()> {
    const BACKENDS: u32 = 10_000;
    let lab = Setup { backends: 1, ..Setup::new(mode, Family::V4) }.start_with(|lab| {
        lab.backends[0].namespace.ip("route add local 10.64.0.0/16 dev lo");
        let addresses: Vec<_> = (1..=BACKENDS).map(|n| Ipv4Addr::from(0x0a40_0000 + n)).collect();
        // Static neighbours, since a host's table holds far fewer than this unless it is tuned.
        let mac = lab.backends[0].namespace.link("eth0")["address"].as_str().unwrap_or_default().to_owned();
        let neighbours: Vec<_> = addresses.iter().map(|address| format!("neigh add {address} lladdr {mac} dev eth0")).collect();
        lab.balancer().ip(&format!("route add 10.64.0.0/16 dev eth0\n{}", neighbours.join("\n")));
        lab.weir.config["services"] = json!([{"name": "web", "vip": lab.vip().ip(), "port": 80, "mode": mode, "backends": addresses}]);
    });
    let up = || {
        lab.weir.status()["services"][0]["backends"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["health"] == "up")
            .count()
    };
    weir_lab::eventually("all are up", || up() == BACKENDS as usize);

    // Behind a veth, the sender's CPU time also pays for the switch and the backend. This hands their
    // work to a kernel thread, as a real link hands it to other machines.
    lab.balancer().run("ethtool -K eth0 tso off");
    let script = "mount -t sysfs sysfs /sys && echo 1 > /sys/class/net/lb0-0/threaded";
    weir_lab::process::output(lab.switch.command("unshare").args(["--mount", "sh", "-c", script]));

    let pid = lab.weir.daemon.as_ref().context("a daemon")?.0.id();
    let before = cpu_time(pid)?;
    pause(Duration::from_secs(10));
    let share = cpu_time(pid)?.saturating_sub(before).as_secs_f64() * 10.0;
    ensure!(up() == BACKENDS as usize, "some backends went down");
    println!(
        "\n{BACKENDS} backends of a {} service, probed by TCP each second: {share:.0}% of a core.",
        mode.name()
    );
    Ok(())
}

/// A service whose pool of sixteen is its own, but has backend A as all do.
fn service(lab: &Lab, number: u32) -> Value {
    let mut others: Vec<_> = (1..=60).map(|host| IpAddr::from([10, 64, 0, host])).collect();
    fastrand::Rng::with_seed(number.into()).shuffle(&mut others);
    let backends = [&[lab.backends[0].address], &others[..15]].concat();
    let health = json!({"type": "http", "port": 9000, "via": "address", "interval": "200ms", "timeout": "5s", "rise": 1, "fall": 1});
    json!({"name": format!("s{number}"), "vip": lab.vip().ip(), "port": 80 + number, "mode": "ipip", "health": health, "backends": backends})
}

fn verdicts(services: u32) -> Result<()> {
    let (failing, failures) = mpsc::channel();
    let lab = Setup::new(Mode::Dsr, Family::V4).start_with(|lab| {
        lab.backends[1].namespace.ip("route add local 10.64.0.0/24 dev lo");
        lab.balancer().ip(&format!("route add 10.64.0.0/24 via {}", lab.backends[1].address));
        lab.weir.config["services"] = (0..services).map(|number| service(lab, number)).collect();
        for backend in &lab.backends {
            let listener = backend
                .namespace
                .enter(|| TcpListener::bind("0.0.0.0:9000"))
                .expect("the port is free");
            let (note, failing) = (backend.sick_note.clone(), failing.clone());
            thread::spawn(move || {
                for mut stream in listener.incoming().flatten() {
                    _ = stream.read(&mut [0; 512]);
                    let sick = note.exists() && failing.send(Instant::now()).is_ok();
                    _ = stream.write_all(if sick {
                        b"HTTP/1.1 503 No\r\n\r\n"
                    } else {
                        b"HTTP/1.1 200 OK\r\n\r\n"
                    });
                }
            });
        }
    });
    let ((program, ifindex), ours, backend) = (
        attached(lab.balancer(), "eth0"),
        lab.balancer().mac("eth0"),
        lab.backends[0].namespace.mac("eth0"),
    );
    let reaches = |client: SocketAddr| {
        let syn = Packet::new(
            client,
            lab.vip(),
            Transport::Tcp { flags: SYN, sequence: fastrand::u32(..), acknowledged: 0 },
        )
        .frame();
        matches!(lab.balancer().enter(|| test_run(&program, ifindex, &[&ours, &syn[6..]].concat(), 1)), Fate::Sent(frame) if frame[..6] == backend)
    };
    let client = (1..1000)
        .map(|port| SocketAddr::new(lab.client_address(9), port))
        .find(|&client| reaches(client))
        .context("A gets no flow")?;

    // The log hears of a verdict once every table has changed.
    let logged = || lab.weir.folder().join("weir.log").metadata().map_or(0, |it| it.len());
    let (mut steered, mut rebuilt) = (Vec::new(), Vec::new());
    for _ in 0..15 {
        let before = logged();
        failures.try_iter().count();
        lab.backends[0].set_sick(true);
        let failed = failures.recv_timeout(Duration::from_secs(10))?;
        let until = |holds: &dyn Fn() -> bool| {
            while !holds() && failed.elapsed().as_secs() < 10 {
                thread::sleep(Duration::from_micros(200));
            }
            failed.elapsed().as_secs_f64() * 1e3
        };
        steered.push(until(&|| !reaches(client)));
        rebuilt.push(until(&|| logged() > before));
        lab.backends[0].set_sick(false);
        lab.weir.wait_for_health("s0", lab.backends[0].address, "up");
        pause(Duration::from_millis(200));
    }
    println!(
        "\nA backend of {services} services fails. From its answer until no SYN reaches it: {:.1} ms. Until every table has changed: {:.1} ms.",
        median(steered),
        median(rebuilt)
    );
    Ok(())
}
