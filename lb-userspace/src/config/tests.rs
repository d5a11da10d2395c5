use std::time::Duration;

use super::*;

const PLAIN: &str = "\
interfaces: [eth0]
services:
  - name: web
    vip: 198.51.100.1
    port: 80
    mode: nat
    backends: [10.0.0.11, 10.0.0.12:8080]
";

fn parse(text: &str) -> Result<Config, String> {
    Source::new("f", text).parse().map_err(|problems| problems.to_string())
}

#[test]
fn the_smallest_file_gets_the_documented_defaults() {
    let config = parse(PLAIN).unwrap();
    let service = &config.services[0];
    let second = Duration::from_secs(1);
    assert_eq!(
        (config.limits, config.xdp),
        (Limits { services: 1024, backends: 16_384, flows: 2_000_000 }, XdpMode::Auto)
    );
    assert_eq!(
        (service.idle, service.drain, service.backends[0].weight),
        (7440 * second, 300 * second, 1)
    );
    assert_eq!(
        *service.health.as_ref().unwrap().check,
        Check { method: Method::Tcp, interval: second, timeout: second, rise: 2, fall: 3 }
    );
    assert_eq!(parse(&format!("{PLAIN}    protocol: udp")).unwrap().services[0].health, None);
}

#[test]
fn a_file_as_people_save_and_type_it_means_the_same() {
    let merged = "interfaces: eth0\nx-base: &base {port: 80, mode: dsr}\nx-tier: &tier {<<: *base, mode: nat}\nservices:\n  - <<: *tier\n    name: web\n    vip: [198.51.100.1]\n    backends:\n      - 10.0.0.11:80\n      - {address: 10.0.0.12, port: '8080'}\n";
    let variants = [
        format!("\u{feff}{PLAIN}"),
        PLAIN.replace('\n', "\r\n"),
        format!("---\n# Web\n{}\n\n", PLAIN.replace(": 80", ":\t\"80\"   # http")),
        PLAIN.replace("nat", "NAT") + "    protocol: TCP\n    health:\n",
        merged.to_owned(),
    ];
    for text in variants {
        assert_eq!(parse(&text), parse(PLAIN), "{text}");
    }
}

#[test]
fn text_that_looks_like_a_number_is_kept_as_typed() {
    let file = |word: &str| {
        let health = "    health: {<<: *probe, rise: 2.0}\n    hash: !!str flow\n";
        let start = format!("x-word: &word {word}\nx-probe: &probe {{type: http, body: *word}}\n");
        start + &PLAIN.replace("web", word).replace("eth0", word) + health
    };
    for word in ["1.10", "2.0", "0x1f", "1e3", "True", "80"] {
        let config = parse(&file(word)).unwrap();
        assert_eq!(&*config.services[0].name, word);
        assert_eq!(Ok(config), parse(&file(&format!("'{word}'"))));
    }
}

/// A text in a valid file, its replacement, and the cause and mend that the message gives.
type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

fn assert_refused(cases: &[Case]) {
    assert_refused_in(PLAIN, cases);
}

fn assert_refused_in(valid: &str, cases: &[Case]) {
    for (old, new, cause, mend) in cases {
        let message = parse(&valid.replace(old, new)).unwrap_err();
        let (found, advice) = message.split_once("\n  mend: ").unwrap();
        assert!(
            found.starts_with(cause) && advice.contains(mend) && !advice.contains('\n'),
            "{new}:\n{message}"
        );
    }
}

#[test]
fn each_flaw_is_named_with_its_line_and_its_mend() {
    let cases = [
        ("port: 80", "port: 70000", "f:5: \"70000\" is no port", "a port from 1 to 65535"),
        (
            "port: 80",
            "port: [80, 443]",
            "f:5: a list does not belong here",
            "a range such as 8000-8099",
        ),
        ("port: 80", "prot: 80", "f:5: unknown key \"prot\"", "write `port`"),
        ("port: 80", "port: 80\n    port: 81", "f:6: the key \"port\" is repeated", "keep one"),
        ("    port: 80\n", "", "f:3: `port` is missing", "`port: 80`"),
        ("    port", "\tport", "f:5: this is not valid YAML", "not tabs"),
        ("mode: nat", "mode: fullnat", "f:6: \"fullnat\" is not one of", "write `full-nat`"),
        (
            "mode: nat",
            "mode: dsr",
            "f:7: `dsr` cannot change a packet's port",
            "use `nat` or `full-nat`",
        ),
        (
            "100.1",
            "100.1/32",
            "f:4: \"198.51.100.1/32\" is not an IP address",
            "leave out the prefix",
        ),
        (
            "10.0.0.11",
            "web1.example.com",
            "f:7: \"web1.example.com\" is not an IP address",
            "names are not looked up",
        ),
        ("10.0.0.11", "127.0.0.1", "f:7: 127.0.0.1 is not an address that", "unicast"),
        ("10.0.0.11", "10.0.0.12:8080", "f:7: 10.0.0.12:8080 is listed twice", "larger `weight`"),
        ("10.0.0.11", "'2001:db8::1'", "f:7: `nat` cannot reach 2001:db8::1", "`ipip` or `gue`"),
        ("10.0.0.11", "[2001:db8::1]:80", "f:7: this is not a key", "put quotes"),
        (
            "10.0.0.11",
            "{address: 10.0.0.11, weight: 1.5}",
            "f:7: \"1.5\" is not a whole number",
            "0 to 65535",
        ),
        (
            "name: web",
            "name: \"\\e[2Jweb\"",
            "f:3: \"\\u{1b}[2Jweb\" is not some text",
            "on one line",
        ),
        ("nat", "nat\n    tracking: never", "f:7: `nat` must track flows", "remove `tracking`"),
        ("nat", "nat\n    timeouts: {tcp: 30}", "f:7: \"30\" is not a time with its unit", "30s"),
        (
            "nat",
            "nat\n    health:\n      path: /up",
            "f:8: this check has no use for `path`",
            "`type: http`",
        ),
        (
            "nat",
            "nat\n    deny: [10.0.0.5/24]",
            "f:7: 10.0.0.5/24 has bits set",
            "10.0.0.0/24 for the network",
        ),
        (
            "nat",
            "nat\n    allow:\n    # - 10.0.0.0/8",
            "f:7: `allow` has no IPv4 network",
            "add one",
        ),
        (
            "nat",
            "full-nat\n    snat: 10.0.0.11",
            "f:8: 10.0.0.11 is in `snat` too",
            "the balancer's",
        ),
        ("nat", "nat\n    adaptive: true", "f:7: `adaptive` follows the load", "`agent: "),
        (
            "nat",
            "nat\n    subset: {size: 1, index: 0}",
            "f:8: `rocksteadier` needs numbered",
            "from 0 to 1",
        ),
        ("[eth0]", &"[".repeat(100_000), "f:1: brackets are nested", "close them"),
        ("nat", "nat\n    allow: ['::/0']", "f:7: `allow` has no IPv4 network", "add one"),
        (
            "[eth0]",
            "[eth0]\nlimits: {backends: 1}",
            "f:4: there are more than 1 backends",
            "`limits.backends`",
        ),
        (
            "8080]",
            "8080]\n  - {name: all, vip: 198.51.100.1, port: any, mode: dsr, backends: []}",
            "f:8: \"web\" and \"all\" both serve port 80",
            "do not overlap",
        ),
    ];
    assert_refused(&cases);
}

#[test]
fn what_an_editor_or_a_web_page_did_to_a_file_is_named() {
    assert_refused(&[
        ("port", "Port", "f:5: unknown key \"Port\"", "write `port`"),
        ("    port", "\u{a0} \u{a0} port", "f:5: this line has a non-breaking", "plain space"),
        ("port: ", "port:\u{a0}", "f:5: this line has a non-breaking", "plain space"),
        ("- name", "-\u{2003}name", "f:3: this line has a non-breaking", "plain space"),
        ("interfaces", "```yaml\ninterfaces", "f:1: this is not valid YAML", "backticks"),
        ("web", "*.example.com", "f:3: this is not valid YAML", "quotes"),
        ("port: 80", "port: 80\n    <<: web", "f:6: `<<` merges only", "`<<: *web`"),
    ]);
}

#[test]
fn brackets_in_comments_and_quotes_are_only_text() {
    let brackets = "[".repeat(150);
    let text = format!("# {brackets}\n{}", PLAIN.replace("web", &format!("\"\\\"{brackets}\"")));
    assert_eq!(*parse(&text).unwrap().services[0].name, format!("\"{brackets}"));
}

#[test]
fn a_large_file_may_start_in_any_way_that_a_small_one_may() {
    let comments = format!("# {}\n", "x".repeat(1 << 20));
    let json = "{\n  \"interfaces\": [\"eth0\"], \"services\": []}\n";
    for text in [PLAIN, json, &format!("%YAML 1.2\n--- # Web\n\nx-a: 1\n{PLAIN}")] {
        assert_eq!(parse(&format!("{comments}{text}")).unwrap(), parse(text).unwrap());
    }
}

#[test]
fn each_of_several_merges_brings_its_own_and_the_first_wins() {
    let anchors = "x-a: &a {<<: {port: 80}}\nx-b: &b {<<: {mode: nat}, port: 81}\n";
    let text = PLAIN.replace("port: 80\n    mode: nat", "<<: [*a, *b]");
    assert_eq!(parse(&format!("{anchors}{text}")), parse(PLAIN));
}

const FLEET: &str = "\
metrics: 127.0.0.1:9180
announce: {route_table: 100, arp: yes}
sync: {listen: 10.0.0.2:7400, peers: 10.0.0.3:7400, key_file: /etc/weir/sync.key}
dns: {listen: '[::]:53', names: {WWW.example.com.: web}}
";

#[test]
fn the_fleet_s_keys_are_read_and_are_off_by_default() {
    let config = parse(&format!("{PLAIN}{FLEET}")).unwrap();
    let socket = |text: &str| text.parse().unwrap();
    assert_eq!(config.metrics, Some(socket("127.0.0.1:9180")));
    assert_eq!(config.announce, Announce { route_table: Some(100), arp: true });
    let (listen, peers) = (socket("10.0.0.2:7400"), vec![socket("10.0.0.3:7400")]);
    assert_eq!(config.sync, Some(Sync { listen, peers, key_file: "/etc/weir/sync.key".into() }));
    let names = [("www.example.com".to_owned(), vec!["web".into()])].into();
    assert_eq!(
        config.dns,
        Some(Dns { listen: socket("[::]:53"), ttl: Duration::from_secs(10), names })
    );

    let off =
        parse(&format!("{PLAIN}metrics: none\nannounce: none\nsync: none\ndns: none")).unwrap();
    assert_eq!(off, parse(PLAIN).unwrap());
    assert_eq!(
        (off.metrics, off.announce, off.sync, off.dns),
        (None, Announce::default(), None, None)
    );
}

#[test]
fn each_flaw_in_the_fleet_s_keys_is_named() {
    let peers =
        format!("{:?}", (1..=65).map(|port| format!("10.0.0.3:{port}")).collect::<Vec<_>>());
    let cases = [
        ("127.0.0.1:9180", "9180", "f:8: \"9180\" is not an address and a port", "10.0.0.2:9180"),
        ("table: 100", "table: 254", "f:9: the host routes its own traffic", "such as 100"),
        (", key_file: /etc/weir/sync.key", "", "f:10: `key_file` is missing", "sync.key"),
        ("/etc/weir/sync.key", "sync.key", "f:10: this path depends on where", "the full path"),
        (
            "127.0.0.1:9180",
            "0.0.0.0:7400",
            "f:10: `metrics` and `sync` both listen",
            "different ports",
        ),
        ("10.0.0.3", "0.0.0.0", "f:10: 0.0.0.0:7400 names no host", "its own address"),
        ("10.0.0.3:7400", "[]", "f:10: this list is empty", "one item"),
        ("10.0.0.3:7400", &peers, "f:10: there are more than 64 peers", "split"),
        (".: web", ": shop", "f:11: there is no service \"shop\"", "`services`"),
        ("WWW.", "bücher.", "f:11: \"bücher.example.com.\" is not a host name", "Punycode"),
        (
            "web}",
            "web, www.example.com: web}",
            "f:11: \"www.example.com\" is listed twice",
            "keep one",
        ),
    ];
    assert_refused_in(&format!("{PLAIN}{FLEET}"), &cases);
}

#[test]
fn the_schema_describes_every_key_and_allows_no_other() {
    fn keys(schema: &serde_json::Value) -> usize {
        let inner: usize = match schema {
            serde_json::Value::Object(entries) => entries.values().map(keys).sum(),
            serde_json::Value::Array(items) => items.iter().map(keys).sum(),
            _ => 0,
        };
        let Some(properties) = schema["properties"].as_object() else { return inner };
        assert_eq!(schema["additionalProperties"], false);
        for (key, property) in properties {
            assert!(property["description"].is_string(), "{key} has no description");
        }
        inner + properties.len()
    }
    assert!(keys(&serde_json::from_str(&schema()).unwrap()) > 70);
}

#[test]
fn one_run_lists_every_flaw_in_order() {
    let text = PLAIN
        .replace("[eth0]", "[]")
        .replace("vip", "vips")
        .replace("80\n", "eighty\n")
        .replace(".11", ".256");
    let message = parse(&text).unwrap_err();
    assert_eq!(
        message.lines().step_by(2).map(|line| &line[..3]).collect::<Vec<_>>(),
        ["f:1", "f:4", "f:5", "f:7"],
        "{message}"
    );
}

#[test]
fn no_edit_of_a_file_makes_the_reader_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let scraps = [
        "", ":", "- ", "\n", "[", "}", "*a", "&a ", "<<: ", "!x ", "? ", "~", "'", "é", "\t", "0",
        "\r",
    ];
    let refused = (0..5000).filter(|_| {
        let at = random.usize(..PLAIN.len());
        let rest = (at + random.usize(..8)).min(PLAIN.len());
        parse(&[&PLAIN[..at], random.choice(scraps).unwrap(), &PLAIN[rest..]].concat())
            .is_err_and(|message| message.contains("mend: "))
    });
    assert!(refused.count() > 4000);
}
