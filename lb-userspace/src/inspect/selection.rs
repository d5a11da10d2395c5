//! How an operator picks flows out.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use lb_common::{
    net::{Address, Family, Port},
    tap::Filter,
};
use serde::{Deserialize, Serialize};

use crate::{
    config::{Config, Endpoint},
    control::Failure,
    plan,
};

#[derive(Clone, Debug, Default, Deserialize, Serialize, clap::Args)]
pub struct Selection {
    /// Only this service's
    #[arg(long, value_name = "NAME")]
    pub service: Option<String>,
    /// Only this client's: an address, an address and port, or a network such as 10.0.0.0/8
    #[arg(long, value_name = "ADDRESS")]
    pub client: Option<String>,
    /// Only this backend's: an address, with or without a port
    #[arg(long, value_name = "ADDRESS")]
    pub backend: Option<String>,
}

fn client(text: &str) -> Result<(IpNet, Option<u16>), Failure> {
    // Servers that take both families log IPv4 clients as IPv6 addresses.
    let host = |address: IpAddr| IpNet::from(address.to_canonical());
    let network = text.parse().or_else(|_| text.parse().map(host));
    let parsed = network.map(|network| (network, None)).or_else(|_| {
        text.parse().map(|socket: SocketAddr| (host(socket.ip()), Some(socket.port())))
    });
    parsed.map_err(|_| {
        Failure::usage(format!(
            "the client {text:?} is not an address, an address and port, or a network"
        ))
    })
}

impl Selection {
    pub fn filter(&self, config: &Config) -> Result<Filter, Failure> {
        let mut filter = Filter::default();
        if let Some(name) = &self.service {
            filter.service = plan::service_id(Failure::find_service(config, name)?);
        }
        if let Some((network, port)) = self.client.as_deref().map(client).transpose()? {
            filter.client = network.network().into();
            filter.client_mask = network.netmask().into();
            filter.client_port = port.map_or(Port::SAME, Port::new);
            filter.other_families = !u64::from(Family::of(network.addr()).bit());
        }
        if let Some(backend) = &self.backend {
            let Endpoint { address, port } = backend.parse().map_err(Failure::usage)?;
            filter.backend = Address::from(address);
            filter.backend_port = port.map_or(Port::SAME, Port::new);
        }
        Ok(filter)
    }
}
