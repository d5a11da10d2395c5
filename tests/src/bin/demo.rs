//! `cargo xtask run`: Weir at work, in a lab that it makes and removes.

mod fleet;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use weir_lab::{
    Family, Lab, Mode, Setup,
    client::assert_alive,
    namespace::Namespace,
    process::{built, output},
    wait::pause,
};

/// Names the folder of a lab that was kept.
const KEPT: &str = "/run/weir-lab";
const HOSTS: [&str; 7] = ["client", "router", "switch", "balancer", "a", "b", "c"];

#[derive(clap::Args)]
pub struct Options {
    /// dsr, nat, full-nat, ipip or gue
    #[arg(long, default_value = "dsr", value_parser = mode)]
    mode: Mode,
    /// Leave the lab up, and print commands to try
    #[arg(long)]
    keep: bool,
    /// Remove a lab that was kept
    #[arg(long, conflicts_with_all = ["mode", "keep"])]
    clean: bool,
    /// Show two balancers behind a router, with BGP, and take one away under load
    #[arg(long, conflicts_with_all = ["mode", "keep", "clean"])]
    fleet: bool,
}

pub fn mode(name: &str) -> Result<Mode, String> {
    let mode = Mode::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(name));
    mode.ok_or_else(|| format!("the modes are {}", Mode::ALL.map(Mode::name).join(", ")))
}

pub fn run(options: &Options) -> Result<()> {
    if options.fleet {
        return fleet::run();
    }
    if options.clean || options.keep {
        let removed = remove_kept()?;
        if options.clean {
            println!("{}", if removed { "The lab is gone." } else { "No lab was kept." });
            return Ok(());
        }
    }

    println!(
        "Building a lab in network namespaces: a client, a router, a balancer and three HTTP backends."
    );
    let mut lab = Lab::build(Setup::new(options.mode, Family::V4));
    let config = config(&lab);
    println!("\nStarting Weir with this config:\n\n{}", indent(&config));
    lab.weir.write(&config);
    lab.weir.spawn(&mut lab.weir.run_command());
    lab.weir.wait_until_ready();

    let held: Vec<_> =
        ["A", "C"].iter().map(|name| lab.client.connect_to_backend(lab.vip(), name)).collect();
    show_spread(&lab)?;

    println!("\nStopping backend B.");
    let stopped = Instant::now();
    lab.backends[1].stop();
    lab.weir.wait_for_health("web", lab.backends[1].address, "down");
    println!(
        "Its health check failed, and Weir took it out after {:.1} s.",
        stopped.elapsed().as_secs_f64()
    );
    ensure!(!show_spread(&lab)?.contains_key("B"), "B still gets requests");
    assert_alive(&held);
    println!("The connections that A and C held all along are still alive.");

    println!("\n$ weir status\n{}", lab.weir.run("status"));
    let xdp = lab.weir.status()["interfaces"][0]["xdp"].as_str().unwrap_or_default().to_owned();
    println!("Weir balanced real traffic by {}, in {xdp} XDP.", options.mode.name());
    if options.keep {
        return keep(lab);
    }
    drop(lab);
    println!("The lab is gone. `cargo xtask run --keep` leaves it up to play with.");
    Ok(())
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}

fn config(lab: &Lab) -> String {
    let backends: Vec<_> = lab.backends.iter().map(|backend| backend.address.to_string()).collect();
    let (vip, mode, backends) = (lab.vip().ip(), lab.setup.mode.name(), backends.join(", "));
    format!(
        "interfaces: [eth0]
services:
  - name: web
    vip: {vip}
    port: 80
    mode: {mode}
    health: {{type: http, path: /healthz, interval: 250ms}}
    backends: [{backends}]
"
    )
}

fn show_spread(lab: &Lab) -> Result<BTreeMap<String, usize>> {
    const REQUESTS: usize = 300;
    println!("\n{REQUESTS} requests to http://{}/", lab.vip().ip());
    let urls = format!("http://{}/[1-{REQUESTS}]", lab.vip().ip());
    let answers = output(lab.client.namespace.command("curl").args([
        "--silent",
        "--show-error",
        "--fail-early",
        "--noproxy",
        "*",
        "--max-time",
        "10",
        &urls,
    ]));
    pause(Duration::ZERO);
    let mut spread = BTreeMap::new();
    for answer in answers.lines() {
        *spread
            .entry(answer.split(' ').next().context("an answer names its backend")?.to_owned())
            .or_default() += 1;
    }
    for backend in &lab.backends {
        let count = spread.get(&backend.name).copied().unwrap_or(0);
        println!("    {} {}  {count:3} {}", backend.name, backend.address, "█".repeat(count / 4));
    }
    ensure!(spread.values().sum::<usize>() == REQUESTS, "some requests were not answered");
    Ok(spread)
}

fn keep(mut lab: Lab) -> Result<()> {
    lab.backends[1].restart();
    let mut namespaces: Vec<&Namespace> =
        vec![&lab.client.namespace, &lab.router, &lab.switch, lab.balancer()];
    namespaces.extend(lab.backends.iter().map(|backend| &backend.namespace));
    std::os::unix::fs::symlink(lab.weir.folder(), KEPT)?;
    for (host, namespace) in HOSTS.iter().zip(namespaces) {
        namespace.publish(&format!("weir-{host}"));
    }
    let weir = format!("sudo {} --state-dir {KEPT}/state", lab.weir.binary.display());
    println!(
        "
The lab is still up, and B is back. Try:

    sudo ip netns exec weir-client curl --noproxy '*' http://{vip}/
    {weir} status
    {weir} drain web {a} --wait
    {weir} enable web {a}
    sudo touch {KEPT}/C.sick    # C fails its health check until you remove this
    sudoedit {KEPT}/weir.yaml && {weir} reload
    sudo tail {KEPT}/weir.log

`cargo xtask run --clean` removes it.",
        vip = lab.vip().ip(),
        a = lab.backends[0].address,
    );
    std::mem::forget(lab);
    Ok(())
}

/// Returns whether there was one.
fn remove_kept() -> Result<bool> {
    let Ok(folder): Result<PathBuf, _> = fs::read_link(KEPT) else { return Ok(false) };
    output(Command::new(built("weir")).arg("detach").arg("--state-dir").arg(folder.join("state")));
    for name in HOSTS
        .map(|host| format!("weir-{host}"))
        .iter()
        .filter(|name| Path::new("/run/netns").join(name).exists())
    {
        for pid in output(Command::new("ip").args(["netns", "pids", name])).lines() {
            // A shell that the user has left in the lab is not ours to end.
            if fs::read_to_string(format!("/proc/{pid}/comm"))
                .is_ok_and(|name| name == "weir-lab\n")
            {
                _ = nix::sys::signal::kill(
                    nix::unistd::Pid::from_raw(pid.parse()?),
                    nix::sys::signal::SIGKILL,
                );
            }
        }
        output(Command::new("ip").args(["netns", "delete", name]));
    }
    _ = fs::remove_dir_all(folder);
    fs::remove_file(KEPT)?;
    Ok(true)
}
