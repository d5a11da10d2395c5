//! Shared config, with a real etcd.

use std::fs;

use nix::sys::signal::Signal;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use weir_lab::{
    Family, Lab, Mode, Setup, Weir,
    client::assert_alive,
    etcd::{Etcd, KEY, wait_for_revision},
    eventually, json,
    process::output,
};

fn lab() -> Lab {
    Lab::build(Setup::new(Mode::Dsr, Family::V4))
}

/// Publishes the lab's services with one backend, from the first balancer's host.
#[track_caller]
fn publish_only(backend: &str, etcd: &Etcd, lab: &Lab) -> u64 {
    let mut publisher = Weir::new(lab.weir.namespace.clone(), lab.weir.config.clone());
    publisher.set("backends", json!([lab.backend(backend).address]));
    etcd.publish(&publisher)
}

#[track_caller]
fn wait_for_words(weir: &Weir, words: &str) {
    eventually(&format!("status says {words:?}"), || weir.run("status").contains(words));
}

#[test]
fn a_published_change_reaches_three_balancers_also_after_etcd_loses_its_leader() {
    let lab = lab();
    let mut etcd = Etcd::start(&lab.backends);
    let fleet = etcd.fleet(&lab);
    lab.route_to_balancer(1);
    let held = lab.client.hold(lab.vip(), 20);
    let all_move_to = |backend, etcd: &Etcd| {
        let revision = publish_only(backend, etcd, &lab);
        for (number, weir) in (1..).zip(&fleet) {
            wait_for_revision(weir, revision);
            lab.route_to_balancer(number);
            assert_eq!(lab.answering(10), backend);
        }
    };
    all_move_to("A", &etcd);

    // A frozen member closes no connection, like one that has lost its power.
    let leader = etcd.leader();
    etcd.signal(leader, Signal::SIGSTOP);
    all_move_to("B", &etcd);
    wait_for_words(&fleet[0], &format!("{}: no answer", etcd.url(leader)));
    etcd.kill(leader);
    all_move_to("C", &etcd);
    lab.route_to_balancer(1);
    assert_alive(&held);

    // The last member answers, but cannot know what is current.
    etcd.kill(etcd.leader());
    wait_for_words(&fleet[0], "no leader");
    assert_eq!(fleet[0].status()["etcd"]["connected"], false);
    assert_eq!(lab.answering(10), "C");
}

#[test]
fn a_bad_value_or_a_deleted_key_leaves_the_last_good_services_in_force() {
    let mut lab = lab();
    let etcd = Etcd::start(&lab.backends[..1]);
    let good = publish_only("A", &etcd, &lab);
    etcd.follow(&mut lab.weir);

    etcd.put("version: 2\nanything");
    wait_for_words(&lab.weir, "it is of version 2");
    etcd.etcdctl(&format!("del {KEY}"));
    wait_for_words(&lab.weir, "the key has gone");
    etcd.put("version: 1\nservices:\n- name: web\n  port: eighty");
    let complaint = format!("was refused: {KEY} (revision {}):3: `vip` is missing", good + 3);
    wait_for_words(&lab.weir, &complaint);
    lab.weir.run("reload");

    lab.weir.stop(Signal::SIGKILL);
    etcd.follow(&mut lab.weir);
    wait_for_words(&lab.weir, &complaint);
    assert_eq!(lab.weir.status()["etcd"]["revision"], good);
    assert_eq!(lab.answering(10), "A");

    wait_for_revision(&lab.weir, publish_only("B", &etcd, &lab));
    assert_eq!(lab.weir.status()["etcd"]["trouble"], json!([]));
    assert_eq!(lab.answering(10), "B");
}

#[test]
fn following_resumes_after_a_compaction_a_reboot_without_etcd_and_the_loss_of_its_data() {
    let mut lab = lab();
    let mut etcd = Etcd::start(&lab.backends[..1]);
    publish_only("A", &etcd, &lab);
    etcd.follow(&mut lab.weir);

    // While the balancer is cut off, history moves on and is compacted.
    let elsewhere = lab.add_balancer(1);
    lab.balancer().ip("rule add ipproto tcp dport 2379 prohibit");
    etcd.revive();
    etcd.put("soon forgotten");
    let revision = etcd.publish(&elsewhere);
    etcd.etcdctl(&format!("compact {revision}"));
    wait_for_words(&lab.weir, "no member can be followed");
    assert_eq!(lab.answering(10), "A");
    lab.balancer().ip("rule del ipproto tcp dport 2379 prohibit");
    wait_for_revision(&lab.weir, revision);

    // A reboot leaves nothing but what is on disk.
    etcd.destroy();
    let kept = lab.weir.state_dir().join("etcd-services");
    let bytes = fs::read(&kept).unwrap();
    lab.weir.run("detach");
    assert!(!lab.weir.state_dir().exists());
    let message = Weir::refusal(&mut etcd.run_command(&lab.weir), 1);
    assert!(message.contains("etcd cannot be reached, and none are kept"), "{message}");
    fs::create_dir(lab.weir.state_dir()).and_then(|()| fs::write(&kept, bytes)).unwrap();
    etcd.follow(&mut lab.weir);
    assert_eq!(lab.weir.status()["etcd"]["revision"], revision);
    assert_eq!(lab.answering(100), "ABC");

    etcd.revive();
    let anew = publish_only("C", &etcd, &lab);
    assert!(anew < revision);
    wait_for_revision(&lab.weir, anew);
    assert_eq!(lab.answering(10), "C");
}

#[test]
fn one_whole_file_does_for_both_commands_and_a_hosts_settings_change_only_by_a_reload() {
    let mut lab = lab();
    let publisher = lab.add_balancer(1);
    lab.use_backends("C");
    lab.weir.config["limits"]["backends"] = json!(2);
    lab.weir.write_config();
    let etcd = Etcd::start(&lab.backends[..1]);
    assert!(Weir::refusal(&mut etcd.run_command(&lab.weir), 1).contains("etcd has no key"));
    let said = output(&mut etcd.publish_command(&lab.weir));
    assert!(said.contains("each host has its own: interfaces, limits"), "{said}");
    let mut command = etcd.run_command(&lab.weir);
    lab.weir.spawn(&mut command);
    lab.weir.wait_until_ready();
    wait_for_words(&lab.weir, "is in force, instead of the file's services");

    lab.weir.write("interfaces: [eth0]\nhalf: edited");
    let message = Weir::refusal(&mut lab.weir.command("reload"), 2);
    assert!(message.contains("weir.yaml:2: unknown key"), "{message}");
    wait_for_revision(&lab.weir, publish_only("B", &etcd, &lab));
    assert_eq!(lab.answering(10), "B");

    let large = etcd.publish(&publisher);
    wait_for_words(&lab.weir, "more than 2 backends");
    lab.weir.edit(|config| config["limits"]["backends"] = json!(6));
    wait_for_revision(&lab.weir, large);
    assert_eq!(lab.answering(100), "ABC");
    let page = lab.weir.scrape();
    assert!(page.contains(&format!("\nweir_etcd_revision {large}\n")), "{page}");
    assert!(page.contains("\nweir_etcd_connected "), "{page}");
}

#[test]
fn publish_stores_nothing_that_is_flawed_too_large_or_stored_already() {
    let mut lab = lab();
    let etcd = Etcd::start_with(&lab.backends[..1], "--max-request-bytes 10000");
    let first = etcd.publish(&lab.weir);
    let good = lab.weir.config.clone();
    for (key, value, expected) in [
        ("mode", json!("dssr"), "fleet.yaml:"),
        ("deny", json!(vec!["192.0.2.0/24"; 1000]), "raise its --max-request-bytes"),
    ] {
        lab.weir.set(key, value);
        let message = Weir::refusal(&mut etcd.publish_command(&lab.weir), 2);
        assert!(message.contains(expected), "{message}");
        lab.weir.config = good.clone();
    }
    assert_eq!(etcd.publish(&lab.weir), first);
}

#[test]
fn tls_proves_etcd_and_the_balancer_to_each_other() {
    let mut lab = lab();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "The lab's authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let file = |name: &str, text: &str| lab.file(name, text).display().to_string();
    let issue = |name: &str| {
        let key = KeyPair::generate().unwrap();
        let signed = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &authority);
        let certificate = file(&format!("{name}.pem"), &signed.unwrap().pem());
        [certificate, file(&format!("{name}.key"), &key.serialize_pem())]
    };
    let (ca, [server, server_key], [client, client_key]) =
        (file("ca.pem", &authority.pem()), issue("10.0.0.11"), issue("balancer"));
    let options = format!(
        "--cert-file {server} --key-file {server_key} --trusted-ca-file {ca} --client-cert-auth"
    );
    let etcd = Etcd::start_with(&lab.backends[..1], &options);

    let trust = format!("--etcd-ca {ca}");
    let identity = format!("--etcd-cert {client} --etcd-cert-key {client_key}");
    let publish = |words: &str| {
        let mut command = etcd.publish_command(&lab.weir);
        command.args(words.split(' '));
        command
    };
    for (words, code, expected) in [
        (&identity, 1, "invalid peer certificate"),
        (&trust, 1, "nothing was published"),
        (&format!("--etcd-cert {client} --etcd-cert-key {server_key}"), 2, "cannot use"),
        (&format!("{trust} --etcd http://10.0.0.11"), 2, "write https://"),
    ] {
        let message = Weir::refusal(&mut publish(words), code);
        assert!(message.contains(expected), "{message}");
    }
    output(&mut publish(&format!("{trust} {identity}")));

    let mut command = lab.weir.run_command();
    command.envs([
        ("WEIR_ETCD", etcd.url(0)),
        ("WEIR_ETCD_KEY", KEY.to_owned()),
        ("WEIR_ETCD_CA", ca),
        ("WEIR_ETCD_CERT", client),
        ("WEIR_ETCD_CERT_KEY", client_key),
    ]);
    lab.weir.write("interfaces: [eth0]\nlimits: {flows: 50000}");
    lab.weir.spawn(&mut command);
    lab.weir.wait_until_ready();
    assert_eq!(lab.answering(100), "ABC");
    etcd.put("version: 1\nservices: []");
    eventually("the change is in force", || lab.weir.status()["services"] == json!([]));
}
