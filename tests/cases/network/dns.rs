//! DNS round robin, as dig sees it.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::{TcpListener, UdpSocket},
};

use weir_lab::{Family, Lab, Mode, Setup, Weir, eventually, json, wait::PATIENCE};

const SERVER: &str = "10.0.0.2:53";

/// Each backend is alone behind a VIP in each family, and all VIPs have one name.
fn lab() -> Lab {
    Setup::new(Mode::Dsr, Family::V4).start_with(|lab| {
        let services = (1..).zip(&lab.backends).map(|(number, backend)| {
            let mut service = lab.weir.config["services"][0].clone();
            service["name"] = json!(backend.name);
            service["vip"] =
                json!([format!("198.51.100.{number}"), format!("2001:db8:f::{number}")]);
            service["backends"] = json!([backend.address]);
            service["health"]["via"] = json!("address");
            service
        });
        lab.weir.config["services"] = services.collect();
        let names = json!({"www.example.com": ["A", "B", "C"]});
        lab.weir.config["dns"] = json!({"listen": SERVER, "ttl": "7s", "names": names});
    })
}

/// What dig prints, with single spaces.
#[track_caller]
fn dig_at(lab: &Lab, server: &str, words: &str) -> String {
    let printed = lab.client.namespace.run(&format!("dig -r +timeout=20 @{server} {words}"));
    printed.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn dig(lab: &Lab, words: &str) -> String {
    dig_at(lab, "10.0.0.2", words)
}

fn wait_for_vips(lab: &Lab, expected: &[u8]) {
    let expected: BTreeSet<_> = expected.iter().map(|n| format!("198.51.100.{n}")).collect();
    eventually(&format!("the answer is {expected:?}"), || {
        let answer = dig(lab, "+short www.example.com");
        answer.split_whitespace().map(str::to_owned).collect::<BTreeSet<_>>() == expected
    });
}

#[test]
fn dig_sees_the_rotation_and_sees_a_dead_vip_go() {
    let lab = lab();
    for transport in ["+notcp", "+tcp"] {
        for order in [[1, 2, 3], [2, 3, 1], [3, 1, 2]] {
            for (kind, prefix) in [("A", "198.51.100."), ("AAAA", "2001:db8:f::")] {
                let answer = dig(&lab, &format!("+short {transport} www.example.com {kind}"));
                assert_eq!(answer, order.map(|n| format!("{prefix}{n}")).join(" "));
            }
        }
    }
    lab.backend("B").set_sick(true);
    wait_for_vips(&lab, &[1, 3]);

    // With nothing to offer, it sends resolvers on to the other name servers.
    lab.backends.iter().for_each(|backend| backend.set_sick(true));
    wait_for_vips(&lab, &[]);
    assert!(dig(&lab, "www.example.com").contains("status: SERVFAIL"));
    lab.backend("B").set_sick(false);
    wait_for_vips(&lab, &[2]);
    lab.weir.run("leave");
    wait_for_vips(&lab, &[]);
    assert!(dig(&lab, "www.example.com").contains("status: SERVFAIL"));
    lab.weir.run("join");
    wait_for_vips(&lab, &[2]);
}

#[test]
fn it_answers_for_its_own_names_alone_as_resolvers_expect() {
    let mut lab = lab();
    lab.weir.edit(|config| {
        config["services"][0]["vip"] = (10..50).map(|n| format!("198.51.100.{n}")).collect();
        config["dns"]["names"] = json!({"www.example.com": "B", "Many.example.com.": "A"});
    });
    wait_for_vips(&lab, &[2]);
    let no_data = ["NOERROR", "aa rd; QUERY: 1, ANSWER: 0, AUTHORITY: 1", ".com. 7 IN SOA"];
    for (words, expected) in [
        ("wWw.ExAmPlE.com", &["flags: qr aa rd;", "wWw.ExAmPlE.com. 7 IN A 198.51.100.2"][..]),
        ("www.example.com MX", &no_data),
        ("www.example.com TYPE4321", &no_data),
        ("many.example.com AAAA", &no_data),
        ("www.example.com SOA", &["ANSWER: 1, AUTHORITY: 0", "7 IN SOA"]),
        ("example.com", &["REFUSED", "flags: qr rd;"]),
        ("a.www.example.com", &["REFUSED"]),
        ("www.example.com CH TXT", &["REFUSED"]),
        ("+dnssec www.example.com", &["ANSWER: 1", "version: 0, flags: do; udp: 1232"]),
        ("+edns=1 +noednsnegotiation www.example.com", &["BADVERS", "version: 0"]),
        ("many.example.com", &["ANSWER: 40", "(UDP)"]),
        ("+noedns many.example.com", &["Truncated", "ANSWER: 40", "ADDITIONAL: 0", "(TCP)"]),
    ] {
        let printed = dig(&lab, words);
        assert!(expected.iter().all(|part| printed.contains(part)), "{words}: {printed}");
    }

    let connect = |_| lab.client.dial(None, SERVER.parse().unwrap(), PATIENCE).unwrap();
    let mut idle: Vec<_> = (0..256).map(connect).collect();
    assert_eq!(dig(&lab, "+short +tcp www.example.com"), "198.51.100.2");
    let (oldest, empty_query) = (&mut idle[0], [&[0, 12][..], &[0; 12]].concat());
    eventually("the oldest client is pushed out, though it is busy now", || {
        oldest.write_all(&empty_query).and_then(|()| oldest.read_exact(&mut [0; 14])).is_err()
    });
}

#[test]
fn a_taken_port_fails_the_reload_and_a_reply_comes_from_the_address_that_was_asked() {
    let mut lab = lab();
    let _taken = lab.balancer().enter(|| {
        (UdpSocket::bind("0.0.0.0:54").unwrap(), TcpListener::bind("0.0.0.0:55").unwrap())
    });
    for (port, transport) in [(54, "UDP"), (55, "TCP")] {
        lab.weir.config["dns"]["listen"] = json!(format!("10.0.0.2:{port}"));
        lab.weir.write_config();
        let message = Weir::refusal(&mut lab.weir.command("reload"), 1);
        assert!(message.contains(&format!("{transport}: Address already in use")), "{message}");
    }
    wait_for_vips(&lab, &[1, 2, 3]);

    lab.balancer().ip("address add 10.0.0.9/24 dev eth0\naddress add 2001:db8:b::9/64 dev eth0");
    let all = ["10.0.0.2", "10.0.0.9", "2001:db8:b::2", "2001:db8:b::9"];
    for (host, port, servers) in [("0.0.0.0", 56, &all[..2]), ("[::]", 57, &all)] {
        lab.weir.edit(|config| config["dns"]["listen"] = json!(format!("{host}:{port}")));
        for server in servers {
            let printed = dig_at(&lab, server, &format!("-p {port} www.example.com"));
            assert!(printed.contains("ANSWER: 3"), "{printed}");
        }
    }
}
