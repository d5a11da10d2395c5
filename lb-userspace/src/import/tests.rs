use super::*;
use crate::config::Config;

/// The config or the refusal, and the notes.
fn attempt(text: &str) -> (Result<String, String>, String) {
    let options =
        Options { file: "f".into(), interface: vec!["eth0".into()], config_id: Some("one".into()) };
    let mut notes = Notes::default();
    let config = import(&read(text.as_bytes()).unwrap(), &options, &mut notes);
    (config.map_err(|failure| failure.error), notes.to_string())
}

fn parse(config: &str) -> Config {
    Source::new("config", config).parse().unwrap()
}

/// Checks that `text` means the same as these services, and that its notes are exactly those that
/// start with these words.
#[track_caller]
fn assert_imports(text: &str, services: &str, notes: &[&str]) {
    let (config, found) = attempt(text);
    let config = config.unwrap();
    assert!(
        parse(&config) == parse(&format!("interfaces: eth0\nservices: {services}")),
        "{config}"
    );
    let lines: Vec<_> = found.lines().filter(|line| !line.starts_with("Imported")).collect();
    let agree = lines.iter().zip(notes).all(|(line, note)| line.starts_with(note));
    assert!(agree && lines.len() == notes.len(), "{found}");
}

const NO_CHECKS: &str = "f: IPVS has no health checks";

const WEB: &str = "\
! Two servers
virtual_server 198.51.100.1 443 {
    delay_loop 3
    lb_algo wrr
    lb_kind DR
    protocol TCP
    persistence_timeout 90
    virtualhost www.example.com
    real_server 10.0.0.11 443 {
        weight 2  # the new one
        uthreshold 500
        SSL_GET {
            url {
                path \"/up#now\"
                status_code 200 301-302
                regex \"all well\"
            }
            retry 2
        }
    }
}
";

#[test]
fn the_config_reads_as_a_person_would_write_it() {
    let (config, notes) = attempt(WEB);
    let expected = "\
interfaces: [eth0]
services:
  - name: tcp-198.51.100.1-443
    vip: 198.51.100.1
    port: 443
    mode: dsr
    scheduler: round-robin
    affinity: 1m30s
    health:
      type: https
      path: \"/up#now\"
      host: www.example.com
      status: [200, 301-302]
      body: \"all well\"
      verify: false
      via: address
      interval: 3s
      timeout: 5s
      rise: 1
      fall: 3
    backends:
      - {address: 10.0.0.11, weight: 2, max_connections: 500}
";
    assert_eq!((&*config.unwrap(), &*notes), (expected, "Imported 1 service with 1 backend.\n"));
}

#[test]
fn a_file_as_people_save_it_gives_the_same_config() {
    for text in [
        format!("\u{feff}{WEB}"),
        WEB.replace('\n', "\r\n"),
        WEB.replace("    ", "\t"),
        WEB.replace("    ", "\u{a0}"),
        WEB.replace(" {", "\n{"),
        WEB.replace(" {", "{"),
        WEB.replace("TCP", "tcp").replace("90", "\"90\""),
    ] {
        assert_eq!(attempt(&text), attempt(WEB), "{text}");
    }
}

#[test]
fn keepalived_s_defaults_are_written_out() {
    assert_imports(
        "virtual_server 198.51.100.1 53 {\n real_server 10.0.0.11 5353 {\n DNS_CHECK {\n name a.example\n type A\n }\n }\n}",
        "[{name: udp-198.51.100.1-53, vip: 198.51.100.1, port: 53, protocol: udp, mode: nat,
           scheduler: least-connections, backends: [10.0.0.11:5353],
           health: {type: dns, name: a.example, interval: 1m, timeout: 5s, rise: 1, fall: 4}}]",
        &["f:1: the scheduler `wlc` becomes", "f:1: this service has no `protocol`"],
    );
}

#[test]
fn all_that_keepalived_has_and_weir_lacks_is_named_with_its_line() {
    let text = "\
        global_defs { router_id a }
        virtual_server fwmark 1 { }
        virtual_server 198.51.100.2 9 { protocol SCTP }
        virtual_server 198.51.100.1 80 {
            protocol TCP
            lb_algo rr
            lb_kind DR
            quorum 2
            colour blue
            delay_loop soon
            sorry_server 127.0.0.1 80
            include /nowhere/*.conf
            real_server 10.0.0.11 80 {
                notify_down /bin/page
                TCP_CHECK { retry 0 }
                PING_CHECK
            }
            real_server 10.0.0.12 8080 {
                notify_down /bin/page
                MISC_CHECK { misc_path /bin/true }
            }
            real_server 10.0.0.13 80 { lvs_method NAT }
        }";
    assert_imports(
        text,
        "[{name: tcp-198.51.100.1-80, vip: 198.51.100.1, port: 80, mode: dsr, scheduler: round-robin,
           backends: [10.0.0.11, 10.0.0.12],
           health: {via: address, interval: 1m, timeout: 5s, rise: 1, fall: 1}}]",
        &[
            "f:1: left out `global_defs`",
            "f:2: left out this service: it goes by an fwmark",
            "f:3: left out this service: Weir balances TCP and UDP, not SCTP",
            "f:8: left out `quorum`",
            "f:9: left out `colour`: this keyword is unknown",
            "f:10: left out `delay_loop soon`",
            "f:11: left out this backend: 127.0.0.1 is not",
            "f:12: left out `include /nowhere/*.conf`: no file matches",
            "f:14: left out `notify_down`: Weir runs no scripts and sends no mail; alert on its metrics (also line 19)",
            "f:16: left out `PING_CHECK`",
            "f:18: left out this backend's port",
            "f:18: this backend had no check",
            "f:20: left out `MISC_CHECK`",
            "f:22: left out this backend: it is reached in another way",
        ],
    );
}

#[test]
fn groups_parameters_sequences_and_conditions_are_expanded() {
    let text = "\
        $NET=10.0.0
        $REAL= \\
            real_server ${NET}.$N { \\
            @one weight $N \\
            @^one weight 9 \\
            }
        virtual_server_group shop {
            198.51.100.1-2 80
            198.51.100.4/31 80
            2001:db8::f-10 443
            fwmark 3
        }
        virtual_server group shop {
            protocol TCP
            lvs_sched wrr
            lvs_method TUN type gue port 7000 nocsum
            ~SEQ(N, 11, 12) $REAL
        }";
    assert_imports(
        text,
        "[&shop {name: shop-80, vip: [198.51.100.1, 198.51.100.2, 198.51.100.4, 198.51.100.5], port: 80,
           mode: gue, gue_port: 7000, scheduler: round-robin, health: none,
           backends: [{address: 10.0.0.11, weight: 11}, {address: 10.0.0.12, weight: 12}]},
          {<<: *shop, name: shop-443, vip: ['2001:db8::f', '2001:db8::10'], port: 443}]",
        &["f:11: left out `fwmark`"],
    );
}

#[test]
fn a_check_that_weir_would_refuse_is_left_out_and_its_service_stays() {
    let (config, notes) = attempt(&WEB.replace("/up#now", "up"));
    assert_eq!(parse(&config.unwrap()).services[0].health, None);
    assert!(
        notes.starts_with("f:2: left out this service's check: \"up\" is not the path"),
        "{notes}"
    );
}

#[test]
fn ipvsadm_s_rules_keep_their_meaning() {
    let text = "\
        -A -t [2001:db8::1]:80 -s mh -b mh-fallback,mh-port -p 600 -M 64
        -a -t [2001:db8::1]:80 -r 10.0.0.11:80 -i -w 131070 --tun-type ipip
        -a -t [2001:db8::1]:80 -r [2001:db8::12]:80 -i -w 3 -x 100 -y 50
        -a -t [2001:db8::1]:80 -r web3:http -i -w 1
        ipvsadm --add-service --udp-service 198.51.100.1:53 --scheduler=fo -o
        ipvsadm -a -u 198.51.100.1:53 -r 10.0.0.11 -w 1
        ipvsadm -a -u 198.51.100.1:53 -r 10.0.0.12 -w 5
        -A -t 198.51.100.1:25 -s rr
        -a -t 198.51.100.1:25 -r 10.0.0.11:25 -i -w 1 --tun-type gre
        -a -t 198.51.100.9:25 -r 10.0.0.11:25
        -D -t 198.51.100.1:25";
    assert_imports(
        text,
        "[{name: 'tcp-2001:db8::1-80', vip: '2001:db8::1', port: 80, mode: ipip, affinity: 10m, health: none,
           backends: [{address: 10.0.0.11, weight: 65535}, {address: '2001:db8::12', weight: 2, max_connections: 100}]},
          {name: udp-198.51.100.1-53, vip: 198.51.100.1, port: 53, protocol: udp, mode: dsr,
           scheduler: round-robin, backends: [{address: 10.0.0.11, backup: true}, 10.0.0.12]}]",
        &[
            "f:1: left out the persistence mask 64",
            "f:1: the scheduler `mh` becomes `maglev`",
            "f:1: the weights are divided by 2",
            "f:3: left out `-y 50`",
            "f:4: left out this backend: \"web3\" is not an IP address",
            "f:5: left out `-o`",
            "f:5: the scheduler `fo`",
            "f:8: left out this service: Weir has no GRE",
            "f:10: left out this backend: no -A above",
            "f:11: left out this line",
            NO_CHECKS,
        ],
    );
}

#[test]
fn port_0_takes_the_ports_that_no_other_service_has() {
    let text = "\
        -A -t 198.51.100.1:0 -s rr -p
        -a -t 198.51.100.1:0 -r 10.0.0.11:0 -g -w 7
        -A -t 198.51.100.1:80 -s sh
        -a -t 198.51.100.1:80 -r 10.0.0.12:80 -g -w 0";
    assert_imports(
        text,
        "[&rest {name: tcp-198.51.100.1-1-79, vip: 198.51.100.1, port: 1-79, mode: dsr,
           scheduler: round-robin, affinity: 6m, health: none, backends: [10.0.0.11]},
          {<<: *rest, name: tcp-198.51.100.1-81-65535, port: 81-65535},
          {name: tcp-198.51.100.1-80, vip: 198.51.100.1, port: 80, mode: dsr, hash: source-ip,
           health: none, backends: [{address: 10.0.0.12, weight: 0}]}]",
        &[
            "f:1: port 0 becomes",
            "f:3: the scheduler `sh`",
            "f:4: this backend keeps its weight of 0",
            NO_CHECKS,
        ],
    );
}

#[test]
fn interfaces_come_from_vrrp_or_are_a_flagged_guess() {
    let options = Options { file: "f".into(), interface: Vec::new(), config_id: None };
    for (vrrp, first_line) in [
        ("vrrp_instance a { interface bond0 }", "interfaces: [bond0]  # from vrrp_instance"),
        ("", "interfaces: [eth0]  # a guess"),
    ] {
        let mut notes = Notes::default();
        let config = import(&format!("{WEB}{vrrp}"), &options, &mut notes).unwrap();
        assert!(config.starts_with(first_line) && notes.to_string().contains("--interface"));
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "f: it has neither"),
        ("IP Virtual Server version 1.2.1 (size=4096)", "f: this is a listing"),
        (WEB.trim_end().trim_end_matches('}'), "f:2: `virtual_server` is never closed"),
        (&format!("{WEB}}}"), "f:22: this `}` closes no block"),
        (&"a {".repeat(100), "f:1: blocks are nested"),
        ("$A=${A}\n$A", "f:2: an include or a parameter here leads back"),
        (
            &format!("\n~SEQ(N, 1000000000) $A={}", "a".repeat(9999)),
            "f:2: the file grows too large",
        ),
    ] {
        let refusal = attempt(text).0.unwrap_err();
        assert!(refusal.starts_with(cause), "{refusal}");
    }
}

#[test]
fn any_edit_of_a_file_gives_a_valid_config_or_a_refusal_in_plain_text() {
    let mut random = fastrand::Rng::with_seed(1);
    let scraps =
        ["", "{", "}", "\n", "\"", "$", "${", "@", "~SEQ(", "0", "-", " ", "é", "\u{1b}", ": "];
    let rules = "-A -t 198.51.100.1:80 -s sh -p 5\n-a -t 198.51.100.1:80 -r 10.0.0.11:81 -m -w 2\n";
    let mut imported = 0;
    for text in [WEB, rules].repeat(1000) {
        let at = random.usize(..text.len());
        let rest = (at + random.usize(..8)).min(text.len());
        let (config, notes) =
            attempt(&[&text[..at], random.choice(scraps).unwrap(), &text[rest..]].concat());
        let printed =
            config.inspect(|it| imported += parse(it).services.len()).unwrap_or_else(|it| it);
        assert!(!(printed + &notes).contains('\u{1b}'));
    }
    assert!(imported > 1000);
}
