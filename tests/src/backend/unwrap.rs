//! The far end of `ipip` and `gue`, for kernels that have no tunnel devices.

use std::{io::Read, net::UdpSocket, sync::Arc, thread};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

const IPV4_INSIDE: i32 = 4;
const IPV6_INSIDE: i32 = 41;

/// Hands what arrives in a tunnel to the kernel, through a TUN device.
pub fn start() -> Result<()> {
    let device = Arc::new(
        tun_rs::DeviceBuilder::new()
            .name("tunnel")
            .mtu(9000)
            .build_sync()
            .context("cannot make a TUN device")?,
    );
    // A raw IPv4 socket sees the outer header, and a raw IPv6 one does not.
    let mut sockets = vec![(Socket::from(UdpSocket::bind("[::]:6080")?), 4)];
    for (domain, header) in [(Domain::IPV4, 20), (Domain::IPV6, 0)] {
        for protocol in [IPV4_INSIDE, IPV6_INSIDE] {
            sockets.push((Socket::new(domain, Type::RAW, Some(protocol.into()))?, header));
        }
    }
    for (mut socket, header) in sockets {
        socket.set_recv_buffer_size(4 << 20)?;
        let device = device.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length) = socket.read(&mut buffer) {
                _ = device.send(&buffer[header.min(length)..length]);
            }
        });
    }
    Ok(())
}
