//! The example of Weir before HAProxy, with the files that are shipped.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Stdio,
    thread,
};

use weir_lab::{
    Family, Lab, Mode, Setup, Value,
    backend::Server,
    json,
    process::{Process, output},
};

const APPS: [&str; 2] = ["10.0.0.21", "10.0.0.22"];
const CACHES: [&str; 3] = ["10.0.0.31", "10.0.0.32", "10.0.0.33"];

/// One host stands in for the apps and the caches.
fn start_origins(host: &Server) {
    for address in APPS.iter().chain(&CACHES) {
        host.namespace.ip(&format!("address add {address}/24 dev eth0"));
    }
    let listener = host.namespace.enter(|| TcpListener::bind("0.0.0.0:8000")).unwrap();
    thread::spawn(move || listener.incoming().flatten().for_each(|it| _ = describe(&it)));
}

/// Answers with who was asked, by which HAProxy, and for which clients.
fn describe(mut stream: &TcpStream) -> io::Result<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let clients: Vec<_> = lines
        .take_while(|line| !line.is_empty())
        .filter_map(|line| Some(line.to_lowercase().strip_prefix("x-forwarded-for: ")?.to_owned()))
        .collect();
    let (server, proxy) = (stream.local_addr()?.ip(), stream.peer_addr()?.ip());
    let body = json!({"server": server, "proxy": proxy, "clients": clients}).to_string();
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())
}

/// The answers to curl's requests for these paths, whose certificate it has verified.
#[track_caller]
fn fetch(lab: &Lab, paths: &str, options: &[&str]) -> Vec<Value> {
    let mut curl = lab.client.namespace.command("curl");
    curl.args("-q --silent --show-error --fail --noproxy * --max-time 60".split(' '))
        .args(["--resolve", "www.example.com:443:198.51.100.1", "--cacert", "www.pem"])
        .args(options)
        .arg(format!("https://www.example.com{paths}"))
        .current_dir(lab.weir.folder());
    serde_json::Deserializer::from_str(&output(&mut curl)).into_iter().map(Result::unwrap).collect()
}

fn servers(answers: &[Value]) -> Vec<&str> {
    answers.iter().map(|answer| answer["server"].as_str().unwrap()).collect()
}

fn start_haproxy(host: &Server, config: &Path) -> Process {
    let mut command = host.namespace.command("haproxy");
    Process::spawn(command.args(["-db", "-f"]).arg(config).stdout(Stdio::null()))
}

#[test]
fn both_haproxy_servers_end_tls_see_the_client_and_agree_on_cookies_and_caches() {
    let mut lab = Lab::build(Setup::new(Mode::Dsr, Family::V4));
    let site = rcgen::generate_simple_self_signed(["www.example.com".to_owned()]).unwrap();
    let pem = lab.file("www.pem", &(site.cert.pem() + &site.signing_key.serialize_pem()));
    let config = include_str!("../../../config/haproxy.cfg");
    let config =
        lab.file("haproxy.cfg", &config.replace("/etc/haproxy/www.pem", pem.to_str().unwrap()));
    start_origins(lab.backend("C"));
    let mut haproxies = ["A", "B"].map(|name| Some(start_haproxy(lab.backend(name), &config)));
    lab.weir.write(include_str!("../../../config/layer7.yaml"));
    lab.weir.spawn(&mut lab.weir.run_command());
    lab.weir.wait_until_ready();
    let [a, b] = ["A", "B"].map(|name| lab.backend(name).address);
    for proxy in [a, b] {
        lab.weir.wait_for_health("web", proxy, "up");
    }

    let login = fetch(&lab, "/login", &["--cookie-jar", "cookies"]);
    let caches_through = |proxy: std::net::IpAddr| {
        let strangers = fetch(&lab, "/[1-4]", &["--header", "X-Forwarded-For: 192.0.2.66"]);
        assert_eq!(BTreeSet::from_iter(servers(&strangers)), APPS.into());
        let returning = fetch(&lab, "/[1-4]", &["--cookie", "cookies"]);
        assert_eq!(servers(&returning), servers(&login).repeat(4));

        let files = fetch(&lab, "/static/[1-30].png", &["--http2"]);
        assert_eq!(BTreeSet::from_iter(servers(&files)), CACHES.into());
        let backwards: Vec<_> = (1..=30).rev().map(|n| n.to_string()).collect();
        let mut again =
            fetch(&lab, &format!("/static/{{{}}}.png", backwards.join(",")), &["--http1.1"]);
        again.reverse();
        assert_eq!(servers(&again), servers(&files));

        for answer in strangers.iter().chain(&returning).chain(&files) {
            assert_eq!(answer["proxy"], json!(proxy));
            assert_eq!(answer["clients"], json!([lab.client_address(2)]));
        }
        servers(&files).join(" ")
    };
    lab.weir.run(&format!("drain web {b}"));
    let through_a = caches_through(a);

    lab.weir.run(&format!("enable web {b}"));
    haproxies[0].take();
    lab.weir.wait_for_health("web", a, "down");
    assert_eq!(caches_through(b), through_a);
}
