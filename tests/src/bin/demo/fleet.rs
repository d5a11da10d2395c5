//! `cargo xtask run --fleet`: two balancers behind a router, and then one.

use std::{net::IpAddr, time::Instant};

use anyhow::{Result, ensure};
use weir_lab::{
    Family, Lab, Mode, Setup,
    client::Connection,
    fleet::{Bird, Fleet, Load, Tally},
    process::raise_descriptor_limit,
};

const HELD: usize = 1000;
/// New connections in each round of the load.
const REQUESTS: usize = 20;

pub fn run() -> Result<()> {
    println!(
        "Building a lab in network namespaces: a client, a router, two balancers and three HTTP backends.\n\
         Each balancer runs Weir with `announce: {{route_table: 100}}`, and BIRD with config/bird.conf."
    );
    raise_descriptor_limit();
    let mut lab = Lab::build(Setup::new(Mode::Dsr, Family::V4));
    let router = Bird::on_router(&mut lab, 2);
    let (vip, client) = (lab.vip(), &lab.client);
    let mut fleet = Fleet::start(&lab, 2);
    show_route(&fleet, vip.ip(), &[1, 2]);

    println!("\nHolding {HELD} connections, which talk all the time, and making new requests.");
    let held = client.hold(vip, HELD);
    for (number, member) in &fleet.members {
        println!("    balancer {number} took {}", member.weir.total("connections"));
    }

    let mut requests = Tally::default();
    let talk = |connection: &Connection| connection.ping().is_ok();
    let exchanges = Load::during(&held, talk, |talking| {
        let request = |(): &()| client.get(vip).is_ok();
        requests = Load::during(&[(); REQUESTS], request, |asking| {
            take_one_away(&mut fleet, &router, vip.ip(), || talking.failures() + asking.failures());
        });
    });

    drop((fleet, router));
    drop(lab);
    println!(
        "\nHeld connections: {} of {HELD} lost, in {} checked exchanges.\nNew requests: {} of {} lost.",
        exchanges.failed, exchanges.tried, requests.failed, requests.tried
    );
    ensure!(exchanges.failed + requests.failed == 0, "the fleet lost traffic");
    println!("The lab is gone. docs/fleet.md tells how to set this up.");
    Ok(())
}

fn take_one_away(fleet: &mut Fleet<Bird>, router: &Bird, vip: IpAddr, losses: impl Fn() -> usize) {
    let show_losses = || println!("    lost so far: {}", losses());
    for (command, balancers) in [("leave", &[2][..]), ("join", &[1, 2])] {
        println!("\nOn balancer 1: weir {command}");
        fleet.weir(1).run(command);
        show_route(fleet, vip, balancers);
        show_losses();
    }

    router.wait_for_bfd(2);
    println!("\nCutting the power of balancer 2.");
    let cut = Instant::now();
    fleet.power_off(2);
    show_route(fleet, vip, &[1]);
    println!("    BFD noticed after {:.1} s", cut.elapsed().as_secs_f64());
    show_losses();
}

fn show_route(fleet: &Fleet<Bird>, vip: IpAddr, balancers: &[u8]) {
    fleet.wait_for_route(vip, balancers);
    let hops: Vec<_> = fleet.next_hops(vip).iter().map(ToString::to_string).collect();
    println!("    the router sends {vip} to {}", hops.join(" and "));
}
