//! The socket of one attempt at a probe.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use lb_common::{
    diversion::{self, Diversion},
    net::{Family, Port},
};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

use super::Probe;
use crate::kernel::{Diversions, Diverted};

/// Leaves room for a tunnel's header within IPv6's least MTU.
const SEGMENT_SIZE: u32 = 1160;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Transport {
    Tcp,
    Udp,
    Icmp,
}

pub struct Line {
    socket: Option<Socket>,
    pub target: SocketAddr,
    /// The address that the backend sees the probe come to.
    pub addressed: IpAddr,
    /// Of a ping.
    pub id: u16,
    /// It is dropped after the socket, whose last packet must be diverted too.
    _diverted: Option<Diverted>,
}

impl Line {
    pub fn open(
        probe: &Probe,
        transport: Transport,
        port: u16,
        diversions: Option<&Diversions>,
    ) -> io::Result<Self> {
        let (target, family) = (SocketAddr::new(probe.address, port), Family::of(probe.address));
        let (kind, protocol) = match (transport, family) {
            (Transport::Tcp, _) => (Type::STREAM, Protocol::TCP),
            (Transport::Udp, _) => (Type::DGRAM, Protocol::UDP),
            (Transport::Icmp, Family::V4) => (Type::RAW, Protocol::ICMPV4),
            (Transport::Icmp, Family::V6) => (Type::RAW, Protocol::ICMPV6),
        };
        let socket = Socket::new(Domain::for_address(target), kind.nonblocking(), Some(protocol))?;
        if transport == Transport::Tcp {
            // Closing with a RST leaves no port in TIME-WAIT, and no packet to come after the diversion ends.
            socket.set_linger(Some(Duration::ZERO))?;
        }

        let (mut id, mut diverted) = (fastrand::u16(..), None);
        if let Some((detour, diversions)) = probe.detour.zip(diversions) {
            if transport == Transport::Tcp {
                socket.set_tcp_mss(SEGMENT_SIZE)?;
            }
            if transport != Transport::Icmp {
                let anywhere: IpAddr = if family == Family::V4 {
                    Ipv4Addr::UNSPECIFIED.into()
                } else {
                    Ipv6Addr::UNSPECIFIED.into()
                };
                socket.bind(&SocketAddr::new(anywhere, 0).into())?;
                id = socket.local_addr()?.as_socket().map_or(0, |local| local.port());
            }
            let (backend, vip, gue_port) =
                (probe.address.into(), detour.vip.into(), Port::new(detour.gue_port));
            let diversion = Diversion {
                backend,
                vip,
                port: Port::new(port),
                gue_port,
                mode: detour.mode,
                padding: [0; 3],
            };
            diverted = Some(diversions.divert(
                diversion::key(family, i32::from(protocol).cast_unsigned() as u8, Port::new(id)),
                diversion,
            )?);
        }
        let addressed = probe.detour.map_or(probe.address, |detour| detour.vip);
        Ok(Self { socket: Some(socket), target, addressed, id, _diverted: diverted })
    }

    fn take(&mut self) -> io::Result<Socket> {
        self.socket.take().ok_or(io::ErrorKind::AlreadyExists.into())
    }

    pub async fn connect(&mut self) -> io::Result<TcpStream> {
        TcpSocket::from_std_stream(self.take()?.into()).connect(self.target).await
    }

    /// Sends a datagram, and returns the socket that its answers come to.
    pub async fn send(&mut self, message: &[u8]) -> io::Result<UdpSocket> {
        let socket = self.take()?;
        socket.connect(&self.target.into())?;
        let socket = UdpSocket::from_std(socket.into())?;
        socket.send(message).await?;
        Ok(socket)
    }

    pub fn complain(&self, error: &io::Error) -> String {
        match self.target.port() {
            0 => format!("cannot reach it: {}", error.kind()),
            port => format!("cannot reach port {port}: {}", error.kind()),
        }
    }
}
