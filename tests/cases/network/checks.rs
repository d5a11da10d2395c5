//! Each type of check, against a real server, along the real path.

use std::{net::UdpSocket, process::Stdio};

use tonic_health::ServingStatus;
use weir_lab::{Family, Lab, Mode, Setup, Value, eventually, json, process::Process};

fn labs() -> impl Iterator<Item = Lab> {
    let setups = [
        Setup::new(Mode::Dsr, Family::V4),
        Setup::new(Mode::Gue, Family::V6),
        Setup::new(Mode::Nat, Family::V4),
    ];
    setups.into_iter().map(|setup| Setup { backends: 1, ..setup }.start())
}

/// A new check's first result decides before the reload returns.
#[track_caller]
fn assert_reason(lab: &mut Lab, mut health: Value, expected: &str) {
    health["timeout"] = health.get("timeout").cloned().unwrap_or(json!("20s"));
    lab.weir.edit(|config| config["services"][0]["health"] = health.clone());
    assert!(lab.reason("A").contains(expected), "{health}: {}", lab.reason("A"));
}

const PASSES: &str = "its check passes";

fn wait_for_listener(lab: &Lab, port: u16) {
    eventually("the server listens", || {
        !lab.backends[0].namespace.run(&format!("ss -Hlntu sport = :{port}")).is_empty()
    });
}

#[test]
fn http_matches_the_status_and_the_body() {
    for mut lab in labs() {
        lab.backends[0].set_sick(true);
        assert_reason(
            &mut lab,
            json!({"type": "http", "path": "/healthz", "status": [200, "5xx"]}),
            PASSES,
        );
        assert_reason(&mut lab, json!({"type": "http", "status": "201-299"}), "GET / gave 200 OK");
        assert_reason(
            &mut lab,
            json!({"type": "http", "body": "A", "host": "www.example.com"}),
            PASSES,
        );
        assert_reason(&mut lab, json!({"type": "http", "body": "Z"}), "a body without \"Z\"");
    }
}

#[test]
fn https_verifies_the_certificate_for_the_name_that_it_sends() {
    let [named, other] = ["www.example.com", "other.example.com"]
        .map(|name| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap());
    for mut lab in labs() {
        let [named, other] = [("named", &named), ("other", &other)]
            .map(|(name, it)| lab.file(name, &(it.cert.pem() + &it.signing_key.serialize_pem())));
        // The server shows the right certificate only to those who ask for it by name.
        let mut server = lab.backends[0].namespace.command("openssl");
        server
            .args(["s_server", "-www", "-accept", "443", "-servername", "www.example.com", "-cert"])
            .arg(other)
            .arg("-cert2")
            .arg(&named)
            .arg("-key2")
            .arg(&named);
        let _server = Process::spawn(server.stdout(Stdio::null()).stderr(Stdio::null()));
        wait_for_listener(&lab, 443);

        assert_reason(
            &mut lab,
            json!({"type": "https", "port": 443, "host": "www.example.com", "ca_file": named}),
            PASSES,
        );
        assert_reason(
            &mut lab,
            json!({"type": "https", "port": 443, "host": "www.example.com"}),
            "TLS: invalid peer certificate",
        );
        assert_reason(
            &mut lab,
            json!({"type": "https", "port": 443, "ca_file": named}),
            "TLS: invalid peer certificate",
        );
        assert_reason(&mut lab, json!({"type": "https", "port": 443, "verify": false}), PASSES);
    }
}

#[test]
fn grpc_asks_the_health_service() {
    for mut lab in labs() {
        let listener =
            lab.backends[0].namespace.enter(|| std::net::TcpListener::bind("[::]:50051")).unwrap();
        listener.set_nonblocking(true).unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            let (reporter, service) = tonic_health::server::health_reporter();
            reporter.set_service_status("shop".repeat(50), ServingStatus::Serving).await;
            reporter.set_service_status("mail", ServingStatus::NotServing).await;
            let incoming = tonic::transport::server::TcpIncoming::from(
                tokio::net::TcpListener::from_std(listener).unwrap(),
            );
            tokio::spawn(
                tonic::transport::Server::builder()
                    .add_service(service)
                    .serve_with_incoming(incoming),
            );
        });
        for (service, expected) in [
            (None, PASSES),
            (Some("shop".repeat(50)), PASSES),
            (Some("mail".into()), "did not say SERVING"),
            (Some("news".into()), "status code \"5\""),
        ] {
            assert_reason(
                &mut lab,
                json!({"type": "grpc", "port": 50_051, "service": service}),
                expected,
            );
        }
    }
}

#[test]
fn dns_asks_a_real_server() {
    for mut lab in labs() {
        let config = lab.file("dnsmasq.conf", "no-resolv\nno-hosts\nbind-interfaces\nlocal=/example.com/\nhost-record=www.example.com,192.0.2.1\npid-file=\n");
        let mut server = lab.backends[0].namespace.command("dnsmasq");
        let server =
            Process::spawn(server.args(["--no-daemon", "-C"]).arg(&config).stderr(Stdio::null()));
        wait_for_listener(&lab, 53);

        assert_reason(&mut lab, json!({"type": "dns", "port": 53}), PASSES);
        assert_reason(
            &mut lab,
            json!({"type": "dns", "port": 53, "name": "www.example.com"}),
            PASSES,
        );
        assert_reason(
            &mut lab,
            json!({"type": "dns", "port": 53, "name": "nope.example.com"}),
            "NameError",
        );
        drop(server);
        assert_reason(&mut lab, json!({"type": "dns", "port": 53}), "connection refused");
    }
}

#[test]
fn udp_fails_on_a_refusal_or_the_wrong_answer_and_ping_on_silence() {
    for mut lab in labs() {
        let _silent = lab.backends[0].namespace.enter(|| UdpSocket::bind("[::]:514")).unwrap();
        assert_reason(
            &mut lab,
            json!({"type": "udp", "send": "hello\n", "expect": "hello"}),
            PASSES,
        );
        assert_reason(
            &mut lab,
            json!({"type": "udp", "send": "hello\n", "expect": "goodbye"}),
            "the answer lacks",
        );
        assert_reason(&mut lab, json!({"type": "udp", "port": 514, "timeout": "200ms"}), PASSES);
        assert_reason(&mut lab, json!({"type": "udp", "port": 515}), "connection refused");

        assert_reason(&mut lab, json!({"type": "ping"}), PASSES);
        for key in ["ipv4/icmp_echo_ignore_all", "ipv6/icmp/echo_ignore_all"] {
            lab.backends[0].namespace.sysctl(key, "1");
        }
        assert_reason(
            &mut lab,
            json!({"type": "ping", "timeout": "200ms"}),
            "no answer within 200ms",
        );
    }
}
