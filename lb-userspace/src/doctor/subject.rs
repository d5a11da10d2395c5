//! As much of a config as `doctor` needs, from a file or from a daemon's status.

use std::{collections::BTreeSet, net::IpAddr};

use lb_common::{backend::Mode, net::Protocol};

use super::{probe::Tunnel, shell::quote};
use crate::{
    config::{Config, Endpoint, XdpMode},
    control::status::{self, Status},
    kernel::Hook,
    ledger::Admin,
    state_dir::StateDir,
};

pub struct Subject {
    pub interfaces: Vec<String>,
    pub xdp: Hook,
    pub services: Vec<Service>,
    pub announces: bool,
    /// `None` if no daemon runs.
    pub status: Option<Status>,
    /// The command that puts an edit in force, if that takes one.
    pub reload: Option<String>,
}

pub struct Service {
    pub vips: Vec<IpAddr>,
    pub mode: Mode,
    pub snat: Vec<IpAddr>,
    pub tunnel: Option<Tunnel>,
    /// Each with a TCP port that it serves, if it has one.
    pub backends: Vec<Endpoint>,
}

impl Subject {
    pub fn planned(config: &Config) -> Self {
        let services = config.services.iter().map(|service| {
            let backends = service.backends.iter().map(|backend| Endpoint {
                address: backend.endpoint.address,
                port: service
                    .port_of(backend.endpoint)
                    .filter(|_| service.protocol == Protocol::Tcp),
            });
            Service {
                vips: service.vips.clone(),
                mode: service.mode,
                snat: service.snat.clone(),
                tunnel: Tunnel::of(service.mode, service.gue_port),
                backends: backends.collect(),
            }
        });
        Self {
            interfaces: config.interfaces.clone(),
            xdp: if config.xdp == XdpMode::Generic { Hook::Generic } else { Hook::Native },
            services: services.collect(),
            announces: config.announce.is_on(),
            status: None,
            reload: None,
        }
    }

    pub fn in_force(status: Status, state: &StateDir) -> Self {
        let socket = state.socket();
        let folder = socket.parent().filter(|_| socket != StateDir::new(None).socket());
        let option = folder.map(|it| format!(" --state-dir {}", quote(it))).unwrap_or_default();
        Self {
            interfaces: status.interfaces.iter().map(|it| it.name.clone()).collect(),
            xdp: status.interfaces.iter().find_map(|it| it.xdp).unwrap_or(Hook::Native),
            services: status.services.iter().map(Service::in_force).collect(),
            announces: status.announces,
            status: Some(status),
            reload: Some(format!("weir reload{option}")),
        }
    }

    /// Each backend of each service.
    pub fn backends(&self) -> impl Iterator<Item = (&Service, Endpoint)> {
        self.services.iter().flat_map(|it| it.backends.iter().map(move |&backend| (it, backend)))
    }

    pub fn backend_addresses(&self) -> BTreeSet<IpAddr> {
        self.backends().map(|(_, backend)| backend.address).collect()
    }

    pub fn vips(&self) -> BTreeSet<IpAddr> {
        self.services.iter().flat_map(|service| &service.vips).copied().collect()
    }
}

impl Service {
    fn in_force(service: &status::Service) -> Self {
        let first_port = service.port.split('-').next().and_then(|port| port.parse().ok());
        // One that an operator has taken out may well be switched off.
        let backends = service.backends.iter().filter(|backend| backend.admin == Admin::Enabled);
        let backends = backends.map(|backend| Endpoint {
            address: backend.address,
            port: backend.port.or(first_port).filter(|_| service.protocol == Protocol::Tcp),
        });
        Self {
            vips: service.vips.clone(),
            mode: service.mode,
            snat: service.snat.clone(),
            tunnel: Tunnel::of(service.mode, service.gue_port),
            backends: backends.collect(),
        }
    }
}
