//! Real traffic from a client to a server, through Weir, nftables and HAProxy in turn.
//!
//! ```text
//! client ── balancer ── server
//! ```

use std::{
    fs,
    io::{Read, Write},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt::UdpGsoSegment};
use weir_lab::{
    Family, Value, Weir,
    client::Client,
    driver::Driver,
    eventually, json,
    lab::Subnet,
    namespace::Namespace,
    process::{Process, built},
};

use super::{median, print, strings};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);
const BACKENDS: [u8; 3] = [11, 12, 13];

#[derive(Clone, Copy, Eq, PartialEq)]
enum Subject {
    Weir,
    Nftables,
    Haproxy,
}

struct Line {
    subject: Subject,
    client: Client,
    /// It runs only if it is the subject, but its namespace is the balancer's anyway.
    _weir: Weir,
    server: Namespace,
    _processes: Vec<Process>,
}

fn host(subnet: Subnet, host: u8) -> IpAddr {
    subnet.host(Family::V4, host)
}

fn vip() -> SocketAddr {
    SocketAddr::new(host(Subnet::VIPS, 1), 80)
}

impl Line {
    fn new(subject: Subject) -> Result<Self> {
        let [client, balancer, server] = [(); 3].map(|()| Namespace::new());
        for (far, name, subnet, hosts) in [
            (&client, "front", Subnet::CLIENTS, &[2][..]),
            (&server, "back", Subnet::BACKENDS, &BACKENDS),
        ] {
            balancer.ip(&format!(
                "link add {name} type veth peer name eth0 netns {}\n{}",
                far.path(),
                subnet.assign(1, name)
            ));
            far.ip(&hosts.iter().map(|&number| subnet.assign(number, "eth0")).collect::<String>());
            far.ip(&format!("route add default via {}", host(subnet, 1)));
            // The others keep veth's offloads, as they would in use.
            if subject == Subject::Weir {
                far.run("ethtool -K eth0 gro on tx off");
            }
        }
        let backends = BACKENDS.map(|number| host(Subnet::BACKENDS, number));
        let service = |protocol| json!({"name": protocol, "vip": vip().ip(), "port": 80, "protocol": protocol, "mode": "nat", "health": "none", "backends": backends});
        let config =
            json!({"interfaces": ["front", "back"], "services": [service("tcp"), service("udp")]});
        let mut weir = Weir::new(Arc::new(balancer), config);
        let mut serve = server.command(built("weir-lab"));
        let mut processes =
            vec![Process::spawn(serve.args(["backend", "A"]).arg(weir.folder().join("sick")))];
        match subject {
            Subject::Weir => weir.start(),
            Subject::Nftables => nftables(&weir, &backends)?,
            Subject::Haproxy => processes.push(haproxy(&weir, &backends)?),
        }
        let client = Client::new(client);
        eventually("the VIP answers", || client.try_connect(None, vip()).is_ok());
        Ok(Self { subject, client, _weir: weir, server, _processes: processes })
    }

    /// One way, from sockets that send 64 at a call to a sink in XDP, so that the ends cost little.
    fn datagrams(&self) -> Result<f64> {
        const PAYLOAD: usize = 22;
        if self.subject == Subject::Haproxy {
            return Ok(f64::NAN);
        }
        // They must cross the link one by one, as they would a cable.
        self.client.namespace.run("ethtool -K eth0 tx off");
        let mut driver = Driver::load()?;
        self.server.enter(|| driver.sink("eth0"))?;
        let sockets: Vec<_> = (0..500).map(|_| self.client.udp(None, vip()).0).collect();
        for socket in &sockets {
            setsockopt(socket, UdpGsoSegment, &i32::try_from(PAYLOAD)?)?;
        }
        let arrived = || {
            let links: Value =
                serde_json::from_str(&self.server.run("ip -json -stats link show eth0"))?;
            anyhow::Ok(links[0]["stats64"]["rx"]["packets"].as_f64().unwrap_or(0.0))
        };
        let (before, began) = (arrived()?, Instant::now());
        rate(|| sockets.iter().try_for_each(|socket| socket.send(&[0; 64 * PAYLOAD]).map(drop)))?;
        let time = began.elapsed();
        Ok((arrived()? - before) / time.as_secs_f64())
    }

    /// A byte there and back on each of 64 connections, which is two packets each.
    fn segments(&self) -> Result<f64> {
        let held = self.client.hold(vip(), 64);
        let exchange = || {
            held.iter().try_for_each(|it| (&it.stream).write_all(b"."))?;
            held.iter().try_for_each(|it| (&it.stream).read_exact(&mut [0]))
        };
        Ok(rate(exchange)? * 2.0 * held.len() as f64)
    }

    fn connections(&self) -> Result<f64> {
        let connect = || {
            rate(|| self.client.try_connect(None, vip()).map(weir_lab::client::Connection::abort))
        };
        thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(connect))
                .into_iter()
                .map(|it| it.join().expect("it does not panic"))
                .sum()
        })
    }

    fn latency(&self) -> Result<f64> {
        let connection = self.client.connect(vip());
        Ok(1e6 / rate(|| connection.ping())?)
    }

    fn bulk(&self) -> Result<f64> {
        const BYTES: usize = 64 << 20;
        Ok(rate(|| self.client.download(vip(), BYTES))? * BYTES as f64 * 8e-6)
    }
}

/// How often a second `work` can be done.
fn rate(mut work: impl FnMut() -> std::io::Result<()>) -> Result<f64> {
    let (began, mut count) = (Instant::now(), 0.0);
    while began.elapsed() < ROUND {
        work()?;
        count += 1.0;
    }
    Ok(count / began.elapsed().as_secs_f64())
}

fn nftables(weir: &Weir, backends: &[IpAddr]) -> Result<()> {
    let choices: Vec<_> =
        backends.iter().enumerate().map(|(n, it)| format!("{n} : {it}")).collect();
    let (vip, count, choices) = (vip().ip(), backends.len(), choices.join(", "));
    let rules = format!(
        "table ip balancer {{
            chain prerouting {{
                type nat hook prerouting priority dstnat;
                ip daddr {vip} meta l4proto {{ tcp, udp }} th dport 80 dnat to numgen inc mod {count} map {{ {choices} }}
            }}
        }}\n"
    );
    fs::write(weir.folder().join("rules.nft"), rules)?;
    weir.namespace.run(&format!("nft -f {}/rules.nft", weir.folder().display()));
    weir.namespace.sysctl("ipv4/ip_forward", "1");
    // A network card would verify the checksums.
    weir.namespace.sysctl("netfilter/nf_conntrack_checksum", "0");
    Ok(())
}

fn haproxy(weir: &Weir, backends: &[IpAddr]) -> Result<Process> {
    let servers: Vec<_> = backends.iter().map(|it| format!("  server {it} {it}:80\n")).collect();
    let config = format!(
        "global\n  maxconn 2000\nlisten web\n  mode tcp\n  timeout connect 5s\n  timeout client 1m\n  timeout server 1m\n  bind {}\n{}",
        vip(),
        servers.concat()
    );
    let path = weir.folder().join("haproxy.cfg");
    fs::write(&path, config)?;
    weir.namespace.ip(&format!("address add {} dev lo", vip().ip()));
    weir.namespace.sysctl("ipv4/tcp_tw_reuse", "1");
    Ok(Process::spawn(weir.namespace.command("haproxy").arg("-f").arg(path)))
}

pub fn run() -> Result<()> {
    type Trial = fn(&Line) -> Result<f64>;
    // The datagrams come last, as they change the links' settings.
    let trials: [(&str, Trial); 5] = [
        ("Small TCP segments a second", Line::segments),
        ("New connections a second", Line::connections),
        ("Microseconds for a request", Line::latency),
        ("Bulk, Mbit/s", Line::bulk),
        ("Small datagrams a second", Line::datagrams),
    ];
    let lines = [Subject::Weir, Subject::Nftables, Subject::Haproxy].map(Line::new);
    let lines = lines.into_iter().collect::<Result<Vec<_>>>()?;
    let mut rows = Vec::new();
    for (name, trial) in trials {
        let rounds = (0..ROUNDS).map(|_| lines.iter().map(trial).collect::<Result<Vec<_>>>());
        let rounds = rounds.collect::<Result<Vec<_>>>()?;
        let figures =
            (0..lines.len()).map(|nth| median(rounds.iter().map(|round| round[nth]).collect()));
        let figures =
            figures.map(|it| if it.is_nan() { "-".to_owned() } else { format!("{it:.0}") });
        rows.push([name.to_owned()].into_iter().chain(figures).collect());
    }
    print(
        "Through veth, with all three hosts on this machine's CPUs.",
        &strings(["", "Weir, nat", "nftables DNAT", "HAProxy, TCP"]),
        1,
        rows,
    );
    Ok(())
}
