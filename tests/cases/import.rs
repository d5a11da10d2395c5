//! `weir import`.

use std::{
    fs::{self, File},
    process::Command,
};

use weir_lab::{
    Family, Lab, Mode, Setup, Weir,
    process::{built, output},
};

const KEEPALIVED: &str = "\
vrrp_instance main {
    interface eth0
}
virtual_server 198.51.100.1 80 {
    snmp_name web
    lvs_sched wrr
    lvs_method DR
    protocol TCP
    delay_loop 0.1
    sorry_server 10.0.0.13 80
    include backends/*.conf
}
";

fn real_server(address: &str, weight: u8) -> String {
    format!(
        "real_server {address} 80 {{
            weight {weight}
            HTTP_GET {{
                url {{
                    path /healthz
                }}
                connect_port 8081
            }}
        }}"
    )
}

/// Runs Weir on the config that `import` prints.
fn run_imported(lab: &mut Lab, import: &mut Command) {
    lab.weir.write(&output(import));
    lab.weir.spawn(&mut lab.weir.run_command());
    lab.weir.wait_until_ready();
}

#[test]
fn an_imported_keepalived_config_balances_by_weight_and_falls_back_on_its_sorry_server() {
    let mut lab = Lab::build(Setup::new(Mode::Dsr, Family::V4));
    fs::create_dir(lab.weir.folder().join("backends")).unwrap();
    lab.file("backends/a.conf", &real_server("10.0.0.11", 2));
    lab.file("backends/b.conf", &real_server("10.0.0.12", 1));
    let mut import = lab.weir.command("import");
    import.arg(lab.file("keepalived.conf", KEEPALIVED));
    run_imported(&mut lab, &mut import);

    assert_eq!(lab.client.spread(lab.vip(), 30), [("A".into(), 20), ("B".into(), 10)].into());
    lab.set_health("A", "down");
    assert_eq!(lab.answering(10), "B");
    lab.set_health("B", "down");
    assert_eq!(lab.answering(10), "C");
}

#[test]
fn rules_piped_from_ipvsadm_save_carry_tcp_and_udp() {
    let mut lab = Lab::build(Setup::new(Mode::Nat, Family::V4));
    let rules = "\
        -A -t 198.51.100.1:80 -s rr
        -a -t 198.51.100.1:80 -r 10.0.0.11:8080 -m -w 1
        -a -t 198.51.100.1:80 -r 10.0.0.12:80 -m -w 1
        -a -t 198.51.100.1:80 -r 10.0.0.13:80 -m -w 0
        -A -u 198.51.100.1:80 -s wlc -p 300
        -a -u 198.51.100.1:80 -r 10.0.0.13:80 -m -w 1";
    let mut import = lab.weir.command("import --interface eth0 -");
    import.stdin(File::open(lab.file("rules", rules)).unwrap());
    run_imported(&mut lab, &mut import);

    assert_eq!(lab.answering(10), "AB");
    assert_eq!(lab.client.udp(None, lab.vip()).ask(), "C");
}

#[test]
fn a_file_that_gives_no_service_is_refused_with_the_reasons() {
    let folder = tempfile::tempdir().unwrap();
    for (text, message) in [
        ("-A -f 7 -s rr", "lvs.conf:1: left out this service: it goes by an fwmark"),
        ("\ninclude lvs.conf", "lvs.conf:2: an include or a parameter here leads back to itself"),
        ("-\0A\0", "lvs.conf: cannot read it: it is not UTF-8"),
    ] {
        fs::write(folder.path().join("lvs.conf"), text).unwrap();
        let mut import = Command::new(built("weir"));
        let refusal = Weir::refusal(import.args(["import", "lvs.conf"]).current_dir(&folder), 2);
        assert!(refusal.starts_with(message), "{refusal}");
    }
}
