//! `flows`, `explain` and `capture`.

use std::{
    io::{self, BufRead, BufReader, Read},
    net::SocketAddr,
    path::Path,
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;
use weir_lab::{
    Family, Lab, Mode, Setup, Value, Weir, eventually, json,
    process::{Process, output},
};

use crate::story::ROUTED;

fn explain(lab: &Lab, client: SocketAddr, to: SocketAddr) -> Value {
    lab.weir.json(&format!("explain {client} {to}"))
}

#[test]
fn flows_lists_each_connection_and_filters_them() {
    for setup in [Setup::new(Mode::Dsr, Family::V6), Setup::new(Mode::FullNat, Family::V4)] {
        let lab = setup.start();
        let held = lab.client.hold(lab.vip(), 30);
        let datagrams = lab.client.udp(Some((lab.client_address(3), 5000).into()), lab.vip());
        datagrams.ask();

        let listed = lab.weir.flows("--service web --state established");
        assert_eq!(listed.len(), 30);
        for connection in &held {
            let (client, greeting) =
                (connection.stream.local_addr().unwrap(), &connection.greeting);
            let flow = listed.iter().find(|flow| flow["client_port"] == client.port()).unwrap();
            assert_eq!(flow["backend"], json!(lab.backend(&greeting.backend).address));
            assert_eq!(
                (&flow["client"], &flow["vip"]),
                (&json!(client.ip()), &json!(lab.vip().ip()))
            );
            let seen = (setup.mode == Mode::FullNat).then_some(greeting.sees.port());
            assert_eq!(flow["source_port"], json!(seen));
        }

        let on_a = held.iter().filter(|it| it.greeting.backend == "A").count();
        let count = |filter: String| lab.weir.flows(&filter).len();
        assert_eq!(count(format!("--service web --backend {}", lab.backend("A").address)), on_a);
        assert_eq!(count(format!("--client {}", lab.client_address(3))), 1);
        let backend = |port| SocketAddr::new(lab.backend("A").address, port);
        let by_port =
            [80, 81].map(|port| count(format!("--service web --backend {}", backend(port))));
        assert_eq!(by_port, [on_a, 0]);
        assert_eq!(
            count("--client ::ffff:203.0.113.3".to_owned()),
            usize::from(setup.family == Family::V4)
        );
        assert_eq!(count(format!("--client {}", held[0].stream.local_addr().unwrap())), 1);
        let everyone = ["0.0.0.0/0", "::/0"].map(|all| count(format!("--client {all}")));
        assert_eq!(everyone, if setup.family == Family::V4 { [31, 0] } else { [0, 31] });

        let table = lab.weir.run("flows");
        assert!(table.starts_with("SERVICE") && table.lines().count() == 32, "{table}");
        let refusal = Weir::refusal(&mut lab.weir.command("flows --service wbe"), 2);
        assert!(refusal.contains("no service \"wbe\""), "{refusal}");
    }
}

#[test]
fn explain_names_the_backend_that_then_answers_and_changes_nothing() {
    for (mode, scheduler) in ROUTED.into_iter().zip(["maglev", "ring", "round-robin"]) {
        let lab =
            Setup::new(mode, Family::V4).start_with(|lab| lab.weir.set("scheduler", scheduler));
        let client = |port| SocketAddr::new(lab.client_address(2), port);
        let mut held = Vec::new();
        for port in 5000..5020 {
            let [foreseen, again] = [(); 2].map(|()| explain(&lab, client(port), lab.vip()));
            assert_eq!(foreseen, again);
            assert_eq!(lab.weir.flows("").len(), held.len());
            held.push(lab.client.connect_from(client(port), lab.vip()));
            let backend = lab.backend(&held[held.len() - 1].greeting.backend);
            assert_eq!(foreseen["backend"], json!(backend.address), "{foreseen}");
            assert_eq!(foreseen["next_hop"]["mac"], backend.namespace.link("eth0")["address"]);
        }

        let owner = lab.backend(&held[0].greeting.backend).address;
        lab.weir.run(&format!("drain web {owner}"));
        assert_eq!(explain(&lab, client(5000), lab.vip())["backend"], json!(owner));
        assert!(
            lab.weir
                .run(&format!("explain {} {}", client(5000), lab.vip()))
                .contains("established")
        );
    }
}

#[test]
fn explain_says_why_a_packet_would_not_be_forwarded() {
    let mut lab = Setup::new(Mode::Dsr, Family::V4).start_with(|lab| {
        lab.weir.config["services"][0]["deny"] = json!(["192.0.2.0/24"]);
        lab.weir.config["services"][0]["affinity"] = json!("1m");
    });
    let (client, vip) = (SocketAddr::new(lab.client_address(2), 5000), lab.vip());
    assert_eq!(explain(&lab, "192.0.2.1:9".parse().unwrap(), vip)["reason"], "denied");
    assert_eq!(explain(&lab, client, SocketAddr::new(vip.ip(), 81))["reason"], "unserved");
    assert_eq!(explain(&lab, client, lab.other_vip())["verdict"], "pass");

    let chosen = lab.backend(&lab.client.connect(vip).greeting.backend).address;
    let sticky = explain(&lab, client, vip);
    assert!(sticky["backend"] == json!(chosen) && sticky["why"].to_string().contains("affinity"));
    lab.weir.edit(|config| config["services"][0]["backends"] = json!([]));
    assert_eq!(explain(&lab, client, vip)["reason"], "no_backend");
}

/// Starts a capture, and waits until it sees packets.
fn capture(lab: &Lab, words: &str) -> Process {
    let mut command = lab.weir.command(&format!("capture {words}"));
    let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    let mut first = String::new();
    BufReader::new(process.0.stderr.as_mut().unwrap()).read_line(&mut first).unwrap();
    assert!(first.starts_with("Capturing"), "{first}");
    process
}

fn tshark(file: &Path, fields: &str) -> Vec<String> {
    let fields = fields.split(' ').flat_map(|field| ["-e", field]);
    let mut tshark = Command::new("tshark");
    let text = output(tshark.args(["-n", "-T", "fields", "-r"]).arg(file).args(fields));
    text.lines().map(|line| line.replace('\t', " ")).collect()
}

fn is_tapped(lab: &Lab) -> bool {
    lab.balancer().link("eth0")["xdp"]["prog"]["name"] == "weir_tapped"
}

#[test]
fn tshark_reads_a_capture_with_both_sides_of_each_rewrite() {
    let mut lab = Setup::new(Mode::Nat, Family::V4).with(weir_lab::lab::Uplink::Two).start();
    let (file, client) = (lab.file("all.pcapng", ""), SocketAddr::new(lab.client_address(2), 5000));
    let mut capturing =
        capture(&lab, &format!("--client {client} --count 4 -w {}", file.display()));
    lab.client.connect(lab.vip());
    // It goes on with the next program.
    lab.weir.edit(|config| config["hash_seed"] = json!(7));
    let backend = lab.backend(&lab.client.connect_from(client, lab.vip()).greeting.backend).address;
    eventually("the capture has its packets", || capturing.has_exited());

    let (client, vip) = (client.ip(), lab.vip().ip());
    let (there, back) =
        (format!("web: forwarded to {backend} by nat"), format!("web: returned from {backend}"));
    assert_eq!(
        tshark(&file, "frame.interface_name ip.src ip.dst frame.comment"),
        [
            format!("eth1 {client} {vip} {there}"),
            format!("eth0 {client} {backend} {there}"),
            format!("eth0 {backend} {client} {back}"),
            format!("eth1 {vip} {client} {back}"),
        ]
    );

    eventually("the tap is gone", || !is_tapped(&lab));
    let mut capturing =
        capture(&lab, &format!("--dropped --count 1 --snaplen 60 -w {}", file.display()));
    lab.client.connect(lab.vip());
    lab.client.udp(None, SocketAddr::new(vip, 81)).0.send(&[0; 1000]).unwrap();
    eventually("the capture has its packet", || capturing.has_exited());
    assert_eq!(
        tshark(&file, "frame.len frame.cap_len frame.comment"),
        ["1042 60 dropped: unserved"]
    );
}

#[test]
fn a_capture_ends_with_its_reader_and_loses_no_connection() {
    let mut lab = Setup::new(Mode::Ipip, Family::V6).start();
    let connection = lab.client.connect(lab.vip());
    let mut capturing = capture(&lab, "");
    assert!(is_tapped(&lab));
    assert!(Weir::refusal(&mut lab.weir.command("capture"), 1).contains("another capture"));
    drop(capturing.0.stdout.take());
    eventually("the tap is gone", || capturing.has_exited() && !is_tapped(&lab));

    // A reader that takes nothing holds up nothing.
    let mut capturing = capture(&lab, "");
    connection.transfer(1 << 20).unwrap();
    capturing.signal(Signal::SIGINT);
    eventually("the tap is gone", || capturing.has_exited() && !is_tapped(&lab));

    let mut capturing = capture(&lab, "");
    connection.transfer(20 << 20).unwrap();
    let mut pipe = capturing.0.stdout.take().unwrap();
    io::copy(&mut (&mut pipe).take(12 << 20), &mut io::sink()).unwrap();
    capturing.signal(Signal::SIGINT);
    io::copy(&mut pipe, &mut io::sink()).unwrap();
    let summary = io::read_to_string(capturing.0.stderr.take().unwrap()).unwrap();
    assert!(summary.contains("more came too fast"), "{summary}");

    eventually("the tap is gone", || !is_tapped(&lab));
    drop(capture(&lab, ""));
    eventually("the tap is gone", || !is_tapped(&lab));

    let _capturing = capture(&lab, "");
    lab.weir.stop(Signal::SIGKILL);
    connection.ping().unwrap();
    lab.weir.start();
    assert!(!is_tapped(&lab));
    connection.ping().unwrap();
}
