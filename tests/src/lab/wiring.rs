//! The lab's links, addresses and routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Setup;
use crate::{Family, Mode, namespace::Namespace};

/// A /24 and a /64.
#[derive(Clone, Copy, Debug)]
pub struct Subnet([u8; 3], u16);

impl Subnet {
    pub const CLIENTS: Self = Self([203, 0, 113], 0xc);
    pub const VIPS: Self = Self([198, 51, 100], 0xf);
    pub const BACKENDS: Self = Self([10, 0, 0], 0xb);
    pub const FRONT: Self = Self([10, 1, 0], 0xa);
    /// Routed to the balancer, for `snat`.
    pub const SOURCES: Self = Self([10, 2, 0], 0xd);

    pub fn host(self, family: Family, host: u8) -> IpAddr {
        let Self([a, b, c], group) = self;
        match family {
            Family::V4 => Ipv4Addr::new(a, b, c, host).into(),
            // So that host 11 reads as 11 in both families.
            Family::V6 => Ipv6Addr::new(
                0x2001,
                0xdb8,
                group,
                0,
                0,
                0,
                0,
                u16::from(host / 100 * 6 + host / 10) * 16 + u16::from(host % 10),
            )
            .into(),
        }
    }

    fn prefix(self, family: Family, host: u8) -> String {
        format!("{}/{}", self.host(family, host), if family == Family::V4 { 24 } else { 64 })
    }

    /// `ip` commands that give an interface this host's addresses, and bring it up.
    pub fn assign(self, host: u8, interface: &str) -> String {
        both(|family| format!("address add {} dev {interface}", self.prefix(family, host)))
            + &format!("link set {interface} up\n")
    }

    fn route(self, gateways: Self, gateway: u8) -> String {
        both(|family| {
            format!(
                "route replace {} via {}",
                self.prefix(family, 0),
                gateways.host(family, gateway)
            )
        })
    }

    pub fn default_route(self, gateway: u8) -> String {
        both(|family| format!("route replace default via {}", self.host(family, gateway)))
    }
}

fn both(line: impl Fn(Family) -> String) -> String {
    Family::ALL.map(|family| line(family) + "\n").concat()
}

/// How the balancer is connected.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Uplink {
    /// Requests and backends share `eth0`.
    One,
    /// Requests come by `eth1`, and the backends are on `eth0`.
    Two,
    /// Requests come on VLAN 10 of `eth0`, and the backends are on VLAN 20.
    Trunk,
    /// Like `One`, over a bond of two ports.
    Bond,
}

impl Uplink {
    pub fn interfaces(self) -> &'static [&'static str] {
        match self {
            Self::One | Self::Trunk => &["eth0"],
            Self::Two => &["eth0", "eth1"],
            Self::Bond => &["bond0"],
        }
    }

    /// The segment by which requests come.
    fn front(self) -> Subnet {
        if matches!(self, Self::Two | Self::Trunk) { Subnet::FRONT } else { Subnet::BACKENDS }
    }
}

const ROUTER: u8 = 1;
pub const FIRST_BALANCER: u8 = 2;

/// The switch's end of one of a balancer's cables.
pub fn port(balancer: u8, cable: u8) -> String {
    format!("lb{balancer}-{cable}")
}

/// `ip` commands for the switch, that give `host` an interface with its other end on `bridge`.
fn plug(host: &Namespace, interface: &str, port: &str, bridge: Option<&str>, mtu: u16) -> String {
    let join = bridge.map(|bridge| format!("master {bridge}")).unwrap_or_default();
    format!(
        "link add {port} mtu {mtu} type veth peer name {interface} mtu {mtu} netns {}\nlink set {port} {join} up\n",
        host.path()
    )
}

pub fn vip_routes(setup: Setup, balancer: u8) -> String {
    Subnet::VIPS.route(setup.uplink.front(), FIRST_BALANCER + balancer)
}

pub fn segments(setup: Setup, switch: &Namespace, router: &Namespace, client: &Namespace) {
    let bridge =
        |name| format!("link add {name} type bridge mcast_snooping 0\nlink set {name} up\n");
    let ports = plug(router, "back", "router-back", Some("back"), setup.inner_mtu)
        + &plug(router, "front", "router-front", Some("front"), setup.inner_mtu);
    switch.ip(&(bridge("back") + &bridge("front") + &ports));

    // A switch has no firewall. These exist only where that module is loaded.
    for table in ["iptables", "ip6tables", "arptables"] {
        _ = switch
            .enter(|| std::fs::write(format!("/proc/sys/net/bridge/bridge-nf-call-{table}"), "0"));
    }

    router.sysctl("ipv4/ip_forward", "1");
    router.sysctl("ipv6/conf/all/forwarding", "1");
    let addresses = Subnet::CLIENTS.assign(ROUTER, "clients")
        + &Subnet::BACKENDS.assign(ROUTER, "back")
        + &Subnet::FRONT.assign(ROUTER, "front");
    router.ip(&(plug(client, "eth0", "clients", None, setup.mtu)
        + &addresses
        + &vip_routes(setup, 0)));
    // The address added last is the one that IPv6 prefers.
    let second = both(|family| format!("address add {} dev eth0", Subnet::CLIENTS.host(family, 3)));
    let (v4, v6) = second.split_once('\n').expect("two lines");
    client.ip(&format!(
        "{v6}{}{v4}\n{}",
        Subnet::CLIENTS.assign(2, "eth0"),
        Subnet::CLIENTS.default_route(ROUTER)
    ));
}

pub fn balancer(setup: Setup, switch: &Namespace, balancer: &Namespace, number: u8) {
    let host = FIRST_BALANCER + number;
    let [first, second] = [0, 1].map(|cable| port(number, cable));
    let cable = |interface, port, bridge| plug(balancer, interface, port, bridge, setup.inner_mtu);
    let (back, front) = (
        |interface| Subnet::BACKENDS.assign(host, interface),
        |interface| Subnet::FRONT.assign(host, interface),
    );
    let (cables, interfaces) = match setup.uplink {
        Uplink::One => (cable("eth0", &first, Some("back")), back("eth0")),
        Uplink::Two => (
            cable("eth0", &first, Some("back")) + &cable("eth1", &second, Some("front")),
            back("eth0") + &front("eth1"),
        ),
        Uplink::Trunk => {
            let vlan = |parent: &str, id| {
                format!("link add link {parent} name {parent}.{id} type vlan id {id}\n")
            };
            let join = |id, bridge| {
                vlan(&first, id) + &format!("link set {first}.{id} master {bridge} up\n")
            };
            let interfaces = "link set eth0 up\n".to_owned()
                + &vlan("eth0", 10)
                + &vlan("eth0", 20)
                + &front("eth0.10")
                + &back("eth0.20");
            (cable("eth0", &first, None) + &join(10, "front") + &join(20, "back"), interfaces)
        }
        Uplink::Bond => {
            let bond = "link add bond0 type bond mode active-backup\nlink set eth0 master bond0\nlink set eth1 master bond0\n";
            (
                cable("eth0", &first, Some("back")) + &cable("eth1", &second, Some("back")),
                bond.to_owned() + &back("bond0"),
            )
        }
    };
    switch.ip(&cables);
    balancer.ip(&(interfaces + &setup.uplink.front().default_route(ROUTER)));

    // A veth takes frames from XDP only with GRO on, and XDP needs checksums and tags in the frame.
    let ports = if matches!(setup.uplink, Uplink::Two | Uplink::Bond) { 2 } else { 1 };
    for port in [first, second].iter().take(ports) {
        switch.run(&format!("ethtool -K {port} gro on tx off txvlan off"));
    }
}

pub fn backend(setup: Setup, switch: &Namespace, backend: &Namespace, index: u8) {
    switch.ip(&plug(backend, "eth0", &format!("backend{index}"), Some("back"), setup.inner_mtu));
    if setup.is_tunnel() {
        // GRO has merged packets on the way here, which a process cannot unwrap.
        switch.run(&format!("ethtool -K backend{index} tx off"));
    }
    let gateway = if setup.mode == Mode::Nat { FIRST_BALANCER } else { ROUTER };
    let mut script =
        Subnet::BACKENDS.assign(11 + index, "eth0") + &Subnet::BACKENDS.default_route(gateway);
    script += &Subnet::SOURCES.route(Subnet::BACKENDS, FIRST_BALANCER);
    if !matches!(setup.mode, Mode::Nat | Mode::FullNat) {
        backend.sysctl("ipv4/conf/all/arp_ignore", "1");
        backend.sysctl("ipv4/conf/all/arp_announce", "2");
        script += &[1, 2]
            .map(|vip| {
                both(|family| format!("address add {} dev lo", Subnet::VIPS.host(family, vip)))
            })
            .concat();
    }
    if setup.is_tunnel() && setup.kernel_tunnels {
        script += "link set tunl0 up\nlink set sit0 up\nlink add tunnel6 up type ip6tnl mode any external\n";
        script += if setup.backend_family == Family::V4 {
            "fou add port 6080 gue\n"
        } else {
            "fou add port 6080 gue -6\n"
        };
    }
    backend.ip(&script);
}
