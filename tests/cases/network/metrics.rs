//! The metrics, as curl and a real Prometheus find them.

mod alerts;
mod prometheus;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
};

use nix::sys::signal::Signal;
use prometheus::Prometheus;
use weir_lab::{
    Family, Lab, Mode, Setup, Value, Weir, eventually, json, process::output, wait::PATIENCE,
};

/// In the balancer's namespace.
const LISTENER: &str = "127.0.0.1:9180";
const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/alerts.yml");
const DASHBOARD: &str = include_str!("../../../config/grafana.json");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");
const ODD_NAME: &str = "a\"} 1 \\n\\ {{x}} (.*|$y) # <b>é網\u{202e}z\\";

fn start(adjust: impl FnOnce(&mut Lab)) -> Lab {
    Setup::new(Mode::Nat, Family::V4).start_with(|lab| {
        lab.weir.config["metrics"] = json!(LISTENER);
        adjust(lab);
    })
}

fn page(lab: &Lab) -> String {
    lab.balancer().run(&format!("curl -sSf -m 60 http://{LISTENER}/metrics"))
}

fn scrape(lab: &Lab) -> BTreeMap<String, f64> {
    let sample = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        (series.to_owned(), value.parse().unwrap())
    };
    page(lab).lines().filter(|line| !line.starts_with('#')).map(sample).collect()
}

fn fail_to_reload(lab: &Lab) -> String {
    lab.weir.write("services: 7\n");
    Weir::refusal(&mut lab.weir.command("reload"), 2)
}

/// The names of Weir's metrics in a text.
fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_lowercase() && it != '_')
        .filter(|it| it.starts_with("weir_"))
}

#[test]
fn prometheus_scrapes_odd_names_raises_alerts_and_answers_the_whole_dashboard() {
    let lab = start(|lab| {
        lab.weir.config["services"][0]["scheduler"] = json!("least-time");
        lab.weir.config["services"][1]["name"] = json!(ODD_NAME);
        lab.weir.config["services"][1]["backends"] = json!(["10.0.0.12"]);
    });
    let prometheus = Prometheus::start(&lab);
    assert_eq!(lab.answering(60), "ABC");
    lab.set_health("B", "down");
    fail_to_reload(&lab);

    let page = page(&lab);
    let saved = File::open(lab.file("page", &page)).unwrap();
    output(Command::new("promtool").args(["check", "metrics"]).stdin(saved));
    let documented: Vec<_> = names(MANUAL).collect();
    let served: Vec<_> =
        page.lines().filter(|it| it.starts_with("# TYPE")).flat_map(names).collect();
    assert!(served.iter().all(|name| documented.contains(name)), "{served:?}");
    // A fleet's are looked for where there is a fleet.
    let is_alone = |name: &&str| !name.starts_with("weir_sync_") && !name.starts_with("weir_etcd_");
    for name in names(&std::fs::read_to_string(RULES).unwrap()).chain(documented).filter(is_alone) {
        assert!(served.contains(&name), "{name} is not served");
    }

    let raised = [
        format!("{ODD_NAME} has no backend on {LISTENER}"),
        format!("Only 0% of the backends of {ODD_NAME} are up"),
        format!("10.0.0.12:80 of {ODD_NAME} is down"),
        "10.0.0.12:80 of web is down".to_owned(),
        format!("{LISTENER} has refused its new config"),
    ];
    eventually("these alerts are raised, and no others", || {
        let summaries = prometheus.alerts();
        summaries.len() == raised.len() && raised.iter().all(|it| summaries.contains(it))
    });

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let filled = |query: &Value, service| {
        let query = query.as_str().unwrap().replace("$__rate_interval", "1m");
        query.replace("$instance", LISTENER).replace("$service", service)
    };
    let variables = dashboard["templating"]["list"].as_array().unwrap();
    let choices = variables.iter().filter(|it| it["type"] == "query");
    let choices: Vec<_> = choices.map(|it| prometheus.choices(&filled(&it["query"], ""))).collect();
    assert_eq!(choices, [json!([LISTENER]), json!([ODD_NAME, "web"])]);

    for panel in dashboard["panels"].as_array().unwrap().iter().filter(|it| it["type"] != "row") {
        for target in panel["targets"].as_array().unwrap() {
            for query in [".+", "web"].map(|service| filled(&target["expr"], service)) {
                eventually(&format!("{query} has data"), || {
                    prometheus.values(&query).iter().any(|value| value.is_finite())
                });
            }
        }
    }
    let connections = lab.weir.total("connections") as f64;
    assert_eq!(prometheus.values("sum(weir_backend_connections_total)"), [connections]);
}

#[test]
fn counters_are_exact_for_each_port_of_a_host_and_outlast_reloads_and_restarts() {
    let mut lab = start(|lab| {
        lab.weir.set("backends", json!(["10.0.0.11", "10.0.0.11:8080"]));
        lab.weir.set("scheduler", "round-robin");
    });
    let flows: Vec<_> = (0..2).map(|_| lab.client.udp(None, lab.vip())).collect();
    let mut rounds = 0.0;
    let mut send_and_count = |lab: &Lab| {
        for flow in &flows {
            flow.try_ask(72).unwrap();
        }
        rounds += 1.0;
        let metrics = scrape(lab);
        for port in [80, 8080] {
            let labels = format!(r#"{{service="echo",backend="10.0.0.11:{port}"}}"#);
            let counted = ["connections_total", "packets_total", "bytes_total", "active_flows"]
                .map(|name| metrics[&format!("weir_backend_{name}{labels}")]);
            assert_eq!(counted.to_vec(), [1.0, rounds, 100.0 * rounds, 1.0]);
        }
    };
    send_and_count(&lab);
    lab.weir.edit(|config| config["limits"]["backends"] = json!(50_000));
    send_and_count(&lab);
    lab.weir.stop(Signal::SIGKILL);
    lab.weir.start();
    send_and_count(&lab);
}

#[test]
fn reloads_probes_and_commands_show_at_the_next_scrape() {
    let lab = start(|_| {});
    lab.weir.reload();
    fail_to_reload(&lab);
    lab.set_health("A", "down");
    for command in ["drain web 10.0.0.12", "weight web 10.0.0.13 7", "leave"] {
        lab.weir.run(command);
    }
    let metrics = scrape(&lab);
    let web = |name| {
        let series =
            |host| format!(r#"weir_backend_{name}{{service="web",backend="10.0.0.{host}:80"}}"#);
        (11..=13).map(|host| metrics[&series(host)]).collect::<Vec<_>>()
    };
    assert_eq!(web("up"), [0.0, 1.0, 1.0]);
    assert_eq!(web("enabled"), [1.0, 0.0, 1.0]);
    assert_eq!(web("serving"), [0.0, 0.0, 1.0]);
    assert_eq!(web("weight"), [1.0, 1.0, 7.0]);
    for (series, expected) in [
        (r#"weir_reloads_total{result="succeeded"}"#, 1.0..=1.0),
        (r#"weir_reloads_total{result="failed"}"#, 1.0..=1.0),
        (r#"weir_presence{state="left"}"#, 1.0..=1.0),
        (r#"weir_interface_xdp{interface="eth0",mode="native"}"#, 1.0..=1.0),
        (r#"weir_probe_duration_seconds_count{result="failed"}"#, 2.0..=f64::MAX),
        (r#"weir_probe_duration_seconds_bucket{result="passed",le="5"}"#, 3.0..=f64::MAX),
    ] {
        assert!(expected.contains(&metrics[series]), "{series} is {}", metrics[series]);
    }
}

#[test]
fn the_listener_only_reads_outlasts_idle_clients_and_follows_the_config() {
    let mut lab = start(|_| {});
    let balancer = lab.weir.namespace.clone();
    let connect = || {
        let stream = balancer.enter(|| TcpStream::connect(LISTENER))?;
        stream.set_read_timeout(Some(PATIENCE)).map(|()| stream)
    };
    for (request, code) in
        [("POST /metrics", 405), ("GET /v1/status", 404), ("POST /v1/detach", 404)]
    {
        let (mut stream, mut answer) = (connect().unwrap(), String::new());
        stream.write_all(format!("{request} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with(&format!("HTTP/1.1 {code}")), "{answer}");
    }

    let idle: Vec<_> = (0..100).map(|_| connect().unwrap()).collect();
    assert!(page(&lab).contains("\nweir_last_reload_successful 1\n"));
    for stream in &idle {
        stream.set_nonblocking(true).unwrap();
    }
    // Well before idle connections time out.
    weir_lab::within(PATIENCE / 3, "at most 64 are kept", || {
        idle.iter().filter(|stream| stream.peek(&mut [0]).is_err()).count() <= 64
    });

    let _taken = balancer.enter(|| TcpListener::bind("127.0.0.1:9181")).unwrap();
    lab.weir.config["metrics"] = json!("127.0.0.1:9181");
    lab.weir.write_config();
    let refusal = Weir::refusal(&mut lab.weir.command("reload"), 1);
    assert!(refusal.contains("127.0.0.1:9181: Address already in use"), "{refusal}");
    assert!(page(&lab).contains("\nweir_last_reload_successful 0\n"));

    lab.weir.edit(|config| config["metrics"] = Value::Null);
    eventually("nothing listens", || connect().is_err());
}
