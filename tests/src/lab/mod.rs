//! The standard network.
//!
//! ```text
//! client ── router ──┬── balancer      With two interfaces, the router and the balancer
//!                    ├── backend A     also share a second segment, by which requests come.
//!                    ├── backend B
//!                    └── backend C
//! ```

mod wiring;

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use serde_json::{Value, json};
pub use wiring::{Subnet, Uplink};

use crate::{
    Family, Mode, Weir,
    backend::{self, Server},
    client::Client,
    namespace::Namespace,
};

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub mode: Mode,
    /// Of the VIP and the client.
    pub family: Family,
    /// Of the backends' addresses in the config.
    pub backend_family: Family,
    pub uplink: Uplink,
    pub backends: u8,
    /// Of the client's link.
    pub mtu: u16,
    /// Of the balancer's and the backends' links.
    pub inner_mtu: u16,
    /// Whether backends unwrap tunnels with the kernel's devices, which not every kernel has.
    pub kernel_tunnels: bool,
}

impl Setup {
    pub const fn new(mode: Mode, family: Family) -> Self {
        Self {
            mode,
            family,
            backend_family: family,
            uplink: Uplink::One,
            backends: 3,
            mtu: 1500,
            inner_mtu: 1500,
            kernel_tunnels: false,
        }
    }

    /// These modes in both families.
    pub fn each(modes: impl IntoIterator<Item = Mode>) -> impl Iterator<Item = Self> {
        modes.into_iter().flat_map(|mode| Family::ALL.map(|family| Self::new(mode, family)))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::each(Mode::ALL)
    }

    pub const fn with(self, uplink: Uplink) -> Self {
        Self { uplink, ..self }
    }

    pub fn is_tunnel(self) -> bool {
        matches!(self.mode, Mode::Ipip | Mode::Gue)
    }

    /// Builds the lab, and starts Weir with a TCP service `web` and a UDP service `echo`.
    pub fn start(self) -> Lab {
        self.start_with(|_| {})
    }

    pub fn start_with(self, adjust: impl FnOnce(&mut Lab)) -> Lab {
        eprintln!("Lab: {self:?}");
        let mut lab = Lab::build(self);
        adjust(&mut lab);
        lab.weir.start();
        lab
    }
}

pub struct Lab {
    pub setup: Setup,
    pub weir: Weir,
    pub client: Client,
    pub router: Namespace,
    /// Holds the bridges that are the segments.
    pub switch: Namespace,
    pub backends: Vec<Server>,
}

impl Lab {
    /// The backends' servers run, and Weir does not yet.
    pub fn build(setup: Setup) -> Self {
        let (client, router, switch, balancer) =
            (Namespace::new(), Namespace::new(), Namespace::new(), Namespace::new());
        let hosts: Vec<_> = (0..setup.backends).map(|_| Namespace::new()).collect();
        wiring::segments(setup, &switch, &router, &client);
        wiring::balancer(setup, &switch, &balancer, 0);
        let weir = Weir::new(Arc::new(balancer), Value::Null);

        let backends = (0..).zip(hosts).map(|(index, namespace)| {
            wiring::backend(setup, &switch, &namespace, index);
            Server::start(namespace, index, setup, weir.folder())
        });
        let backends = backends.collect();
        let mut lab = Self { setup, weir, client: Client::new(client), router, switch, backends };
        lab.weir.config = lab.config();
        lab
    }

    fn config(&self) -> Value {
        let backends: Vec<_> = self.backends.iter().map(|backend| backend.address).collect();
        // A timeout that a busy machine does not reach. A sick backend fails at once all the same.
        let health = json!({"type": "http", "port": backend::HEALTH_PORT, "path": "/healthz", "interval": "100ms", "timeout": "5s", "rise": 1, "fall": 2});
        let service = |name, protocol| json!({"name": name, "vip": self.vip().ip(), "port": backend::PORT, "protocol": protocol, "mode": self.setup.mode, "health": health, "backends": backends});
        json!({"interfaces": self.setup.uplink.interfaces(), "limits": {"flows": 50_000}, "services": [service("web", "tcp"), service("echo", "udp")]})
    }

    /// Another balancer on the same segments, with the same config. No route leads to it yet.
    pub fn add_balancer(&self, number: u8) -> Weir {
        let namespace = Namespace::new();
        wiring::balancer(self.setup, &self.switch, &namespace, number);
        Weir::new(Arc::new(namespace), self.weir.config.clone())
    }

    /// The address that a balancer has on the backends' segment.
    pub fn balancer_address(family: Family, number: u8) -> IpAddr {
        Subnet::BACKENDS.host(family, wiring::FIRST_BALANCER + number)
    }

    /// Deletes a balancer's `eth0`. No other host loses its carrier.
    pub fn unplug_balancer(&self, number: u8) {
        self.switch.ip(&format!("link delete {}", wiring::port(number, 0)));
    }

    /// Takes away the router's static routes to the VIPs.
    pub fn unroute_vips(&self) {
        self.router.ip(&wiring::vip_routes(self.setup, 0).replace("replace", "delete"));
    }

    /// Makes the first balancer's interfaces again, after they have been deleted.
    pub fn rewire_balancer(&self) {
        wiring::balancer(self.setup, &self.switch, self.balancer(), 0);
    }

    /// Has the router send the VIPs to this balancer.
    pub fn route_to_balancer(&self, number: u8) {
        self.router.ip(&wiring::vip_routes(self.setup, number));
    }

    pub fn balancer(&self) -> &Namespace {
        &self.weir.namespace
    }

    pub fn vip(&self) -> SocketAddr {
        SocketAddr::new(Subnet::VIPS.host(self.setup.family, 1), backend::PORT)
    }

    /// A second VIP that the backends also hold. No service has it yet.
    pub fn other_vip(&self) -> SocketAddr {
        SocketAddr::new(Subnet::VIPS.host(self.setup.family, 2), backend::PORT)
    }

    /// The client has the hosts 2 and 3 of its subnet.
    pub fn client_address(&self, host: u8) -> IpAddr {
        Subnet::CLIENTS.host(self.setup.family, host)
    }

    pub fn backend(&self, name: &str) -> &Server {
        self.backends.iter().find(|backend| backend.name == name).expect("a backend of this lab")
    }

    /// Makes a backend's health check fail or pass, and waits until Weir knows.
    pub fn set_health(&self, name: &str, health: &str) {
        let backend = self.backend(name);
        backend.set_sick(health == "down");
        self.weir.wait_for_health("web", backend.address, health);
    }

    /// Why a backend of `web` is in its state.
    pub fn reason(&self, name: &str) -> String {
        self.weir.backend("web", self.backend(name).address)["reason"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// Sets every service's backends by name, without reloading.
    pub fn use_backends(&mut self, names: &str) {
        let addresses: Vec<_> =
            names.chars().map(|name| self.backend(&name.to_string()).address).collect();
        self.weir.set("backends", json!(addresses));
    }

    /// The names of the backends that answer this many new connections, each name once.
    #[track_caller]
    pub fn answering(&self, connections: usize) -> String {
        self.client.spread(self.vip(), connections).into_keys().collect()
    }

    /// A file of the lab's own, which goes when the lab does.
    pub fn file(&self, name: &str, text: &str) -> std::path::PathBuf {
        let path = self.weir.folder().join(name);
        fs::write(&path, text).expect("the temporary folder has room");
        path
    }
}
