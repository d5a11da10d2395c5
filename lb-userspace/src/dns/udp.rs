//! DNS over UDP.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{Ipv6Addr, SocketAddr},
    os::fd::AsRawFd,
};

use nix::{
    libc::{in_pktinfo, in6_pktinfo},
    sys::socket::{
        ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg,
        setsockopt, sockopt,
    },
};
use socket2::Type;
use tokio::{io::Interest, net::UdpSocket, sync::watch};

use super::{
    answer::{Transport, reply},
    zone::Zone,
};

/// Far more than one question and its options take.
const LONGEST_QUERY: usize = 4096;

pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = crate::task::socket(address, Type::DGRAM)?;
    match address {
        SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
        SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
    }
    socket.bind(&address.into())?;
    UdpSocket::from_std(socket.into())
}

pub async fn serve(socket: &UdpSocket, zone: &watch::Receiver<Zone>) {
    let mut buffer = vec![0; LONGEST_QUERY];
    loop {
        let received = socket.async_io(Interest::READABLE, || receive(socket, &mut buffer)).await;
        if let Ok((length, envelope)) = received
            && let Some(reply) = reply(&zone.borrow(), &buffer[..length], Transport::Udp)
        {
            // The client of a lost reply asks again.
            _ = envelope.send_back(socket, &reply);
        }
    }
}

/// Who asked, and at which of the host's addresses. A client ignores a reply from any other.
struct Envelope {
    client: Option<SockaddrStorage>,
    asked: Option<ControlMessageOwned>,
}

fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<(usize, Envelope)> {
    let (mut parts, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(in6_pktinfo));
    let message = recvmsg(socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty())?;
    Ok((message.bytes, Envelope { client: message.address, asked: message.cmsgs()?.next() }))
}

impl Envelope {
    /// The routes choose the interface, which need not be the one that the query came by.
    fn send_back(self, socket: &UdpSocket, reply: &[u8]) -> nix::Result<usize> {
        let send = |source: ControlMessage| {
            let (parts, flags) = ([IoSlice::new(reply)], MsgFlags::empty());
            sendmsg(socket.as_raw_fd(), &parts, &[source], flags, self.client.as_ref())
        };
        match self.asked {
            Some(ControlMessageOwned::Ipv4PacketInfo(asked)) => {
                let source = in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: asked.ipi_addr, ..asked };
                send(ControlMessage::Ipv4PacketInfo(&source))
            }
            Some(ControlMessageOwned::Ipv6PacketInfo(mut source)) => {
                if !Ipv6Addr::from(source.ipi6_addr.s6_addr).is_unicast_link_local() {
                    source.ipi6_ifindex = 0;
                }
                send(ControlMessage::Ipv6PacketInfo(&source))
            }
            _ => Err(nix::Error::EDESTADDRREQ),
        }
    }
}
