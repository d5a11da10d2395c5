//! One packet socket, on which thousands of questions can be open at once.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io,
    net::IpAddr,
    os::fd::AsRawFd,
    time::Duration,
};

use anyhow::{Context, Result};
use etherparse::EtherType;
use lb_common::link::Mac;
use nix::{
    errno::Errno,
    libc,
    sys::socket::{LinkAddr, MsgFlags, SockaddrLike, recvfrom, sendto, setsockopt, sockopt},
};
use socket2::{Domain, SockFilter, Socket, Type};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::oneshot,
    time::{Instant, sleep_until, timeout},
};

use super::probe::{self, Envelope, Heard, Packet, Sign, Tunnel};

/// How long to wait after each try, before silence counts.
const WAITS: [Duration; 3] =
    [Duration::from_millis(150), Duration::from_millis(450), Duration::from_secs(1)];
const UNICAST_GAP: Duration = Duration::from_micros(25);
/// Every host on the segment must look at a broadcast.
const BROADCAST_GAP: Duration = Duration::from_micros(250);
/// No answer is longer.
const LONGEST: usize = 160;

/// A neighbour, and the link that it is on.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Door {
    pub ifindex: u32,
    pub mac: Mac,
}

/// A ping, and a SYN too if that goes unanswered. A ping leaves no state, but may be filtered.
#[derive(Clone, Copy)]
pub struct Knock {
    pub door: Door,
    pub envelope: Envelope,
    pub port: Option<u16>,
    pub tunnel: Option<(Tunnel, Envelope)>,
    /// The frame is padded to this size, which tests the link and leaves the answer small.
    pub size: usize,
}

impl Knock {
    pub fn new(door: Door, from: IpAddr, to: IpAddr) -> Self {
        let envelope = Envelope { from, to, ttl: probe::TTL };
        Self { door, envelope, port: None, tunnel: None, size: 0 }
    }
}

/// ARP or a neighbour solicitation, from the address `from` at `own`.
#[derive(Clone, Copy)]
pub struct Call {
    pub own: Door,
    pub from: IpAddr,
    pub target: IpAddr,
}

#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub door: Door,
    pub sign: Sign,
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Awaited {
    Token(u32),
    Anyone(u32, IpAddr),
    Claimant(Door, IpAddr),
}

pub struct Wire {
    socket: AsyncFd<Socket>,
    awaited: RefCell<HashMap<Awaited, Vec<oneshot::Sender<Answer>>>>,
    last_token: Cell<u32>,
    /// When the next packet may go.
    next_turn: Cell<Instant>,
}

impl Wire {
    pub fn open() -> io::Result<Self> {
        let everything = i32::from((libc::ETH_P_ALL as u16).to_be());
        let socket =
            Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(everything.into()))?;
        socket.attach_filter(&short_and_ours())?;
        setsockopt(&socket, sockopt::RcvBufForce, &(16 << 20))?;
        Ok(Self {
            // SAFETY: a `Socket` owns its descriptor, and never changes it.
            socket: unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?,
            awaited: RefCell::default(),
            last_token: fastrand::u32(..).into(),
            next_turn: Instant::now().into(),
        })
    }

    pub async fn listen_during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let listen = async {
            loop {
                self.socket.readable().await.context("cannot listen for answers")?.clear_ready();
                self.hear();
            }
        };
        tokio::select! { done = work => done, failed = listen => failed }
    }

    pub async fn knock(&self, knock: Knock) -> Option<Answer> {
        let Knock { door, envelope, .. } = knock;
        let token = self.last_token.get().wrapping_add(1);
        self.last_token.set(token);
        let dress = |packet: Packet| {
            let mut packet =
                knock.tunnel.map(|(it, outer)| outer.wrap(it, &packet)).unwrap_or(packet);
            packet.bytes.resize(packet.bytes.len().max(knock.size), 0);
            packet
        };
        self.ask(Awaited::Token(token), &WAITS, async |is_repeat| {
            self.tell(door, &dress(envelope.ping(token))).await;
            if let Some(port) = knock.port.filter(|_| is_repeat) {
                self.tell(door, &dress(envelope.syn(token, port))).await;
            }
        })
        .await
    }

    /// Who has the address. It asks `likely` first, to spare the segment a broadcast.
    pub async fn resolve(&self, call: Call, likely: Option<Mac>) -> Option<Mac> {
        let (packet, everyone) = probe::solicitation(call.own.mac, call.from, call.target);
        let awaited = Awaited::Anyone(call.own.ifindex, call.target);
        let answer = self.ask(awaited, &WAITS, async |is_repeat| {
            let mac = likely.filter(|_| !is_repeat).unwrap_or(everyone);
            self.tell(Door { mac, ..call.own }, &packet).await;
        });
        Some(answer.await?.door.mac)
    }

    /// Whether this neighbour claims the address. Silence is the good answer, so it waits little.
    pub async fn claims(&self, call: Call, door: Door) -> bool {
        let (packet, _) = probe::solicitation(call.own.mac, call.from, call.target);
        let awaited = Awaited::Claimant(door, call.target);
        self.ask(awaited, &[WAITS[0]; 2], async |_| self.tell(door, &packet).await).await.is_some()
    }

    async fn ask(
        &self,
        awaited: Awaited,
        waits: &[Duration],
        send: impl AsyncFn(bool),
    ) -> Option<Answer> {
        let (sender, mut answer) = oneshot::channel();
        self.awaited.borrow_mut().entry(awaited).or_default().push(sender);
        for (round, &wait) in waits.iter().enumerate() {
            send(round > 0).await;
            if let Ok(answer) = timeout(wait, &mut answer).await {
                return answer.ok();
            }
            // On a busy host the answer may be lying unread.
            self.hear();
            if let Ok(answer) = answer.try_recv() {
                return Some(answer);
            }
        }
        None
    }

    /// Sends a packet in its turn. One that the interface refuses is as good as lost.
    pub async fn tell(&self, to: Door, packet: &Packet) {
        let octets = to.mac.octets();
        let turn = self.next_turn.get().max(Instant::now());
        self.next_turn.set(turn + if octets[0] & 1 == 0 { UNICAST_GAP } else { BROADCAST_GAP });
        sleep_until(turn).await;
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: packet.ether_type.0.to_be(),
            sll_ifindex: to.ifindex.cast_signed(),
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: octets.len() as u8,
            sll_addr: to.mac.0.to_le_bytes(),
        };
        // SAFETY: it points to a whole `sockaddr_ll`.
        let address = unsafe { LinkAddr::from_raw((&raw const address).cast(), None) };
        let address = address.expect("its family is AF_PACKET");
        let send = || sendto(self.socket.as_raw_fd(), &packet.bytes, &address, MsgFlags::empty());
        while send() == Err(Errno::EAGAIN) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Hands out all that has come.
    fn hear(&self) {
        let mut buffer = [0; LONGEST];
        while let Ok((length, Some(from))) =
            recvfrom::<LinkAddr>(self.socket.as_raw_fd(), &mut buffer)
        {
            let mac = from.addr().unwrap_or_default().into();
            let door = Door { ifindex: from.ifindex() as u32, mac };
            match probe::read(EtherType(u16::from_be(from.protocol())), &buffer[..length]) {
                Some(Heard::Token(token, sign)) => self.answer(Awaited::Token(token), door, sign),
                Some(Heard::Claim(address, claimed)) => {
                    let named = Door { mac: claimed.unwrap_or(mac), ..door };
                    self.answer(Awaited::Anyone(door.ifindex, address), named, Sign::Pong);
                    self.answer(Awaited::Claimant(named, address), named, Sign::Pong);
                }
                None => {}
            }
        }
    }

    fn answer(&self, awaited: Awaited, door: Door, sign: Sign) {
        for asker in self.awaited.borrow_mut().remove(&awaited).unwrap_or_default() {
            _ = asker.send(Answer { door, sign });
        }
    }
}

/// Has the kernel keep the host's bulk traffic, and all that it sends, away from the socket.
fn short_and_ours() -> [SockFilter; 6] {
    use libc::{BPF_ABS, BPF_JGT, BPF_JMP, BPF_LD, BPF_LEN, BPF_RET};
    let step = |code: u32, skip_if_so, value| SockFilter::new(code as u16, skip_if_so, 0, value);
    [
        step(BPF_LD | BPF_ABS, 0, (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE).cast_unsigned()),
        step(BPF_JMP | BPF_JGT, 3, libc::PACKET_BROADCAST.into()),
        step(BPF_LD | BPF_LEN, 0, 0),
        step(BPF_JMP | BPF_JGT, 1, LONGEST as u32),
        step(BPF_RET, 0, LONGEST as u32),
        step(BPF_RET, 0, 0),
    ]
}
