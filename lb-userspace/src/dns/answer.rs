//! From a message to its reply.

use std::net::IpAddr;

use simple_dns::{
    CLASS, Label, Name, Packet, PacketFlag, QCLASS, QTYPE, Question, RCODE, ResourceRecord, TYPE,
    rdata::{OPT, RData, SOA},
};

use super::{
    query::{Edns, Query},
    zone::{Rotation, Zone},
};

const HEADER: usize = 12;
const OPCODE: u16 = 0x7800;
/// What a reply repeats of its query's flags.
const ECHOED: PacketFlag = PacketFlag::RECURSION_DESIRED.union(PacketFlag::CHECKING_DISABLED);
const DNSSEC_OK: u16 = 0x8000;
/// What every client takes in a datagram.
const LEAST_ROOM: u16 = 512;
/// What crosses any IPv6 path in one piece.
const MOST_ROOM: u16 = 1232;

#[derive(Clone, Copy)]
pub enum Transport {
    Udp,
    Tcp,
}

enum Verdict<'a> {
    Addresses(&'a Rotation),
    Soa,
    NoData,
    Error(RCODE),
}

/// A response gets no reply, or two servers could keep each other busy.
pub fn reply(zone: &Zone, message: &[u8], transport: Transport) -> Option<Vec<u8>> {
    let header = message.first_chunk::<HEADER>()?;
    let [id, bits] = [0, 2].map(|at| u16::from_be_bytes([header[at], header[at + 1]]));
    let flags = PacketFlag::from_bits_truncate(bits);
    if flags.contains(PacketFlag::RESPONSE) {
        return None;
    }
    let bare = |code: RCODE| {
        let bits = PacketFlag::RESPONSE.bits() | bits & (OPCODE | ECHOED.bits()) | code as u16;
        Some([id, bits, 0, 0, 0, 0].map(u16::to_be_bytes).concat())
    };
    if bits & OPCODE != 0 {
        return bare(RCODE::NotImplemented);
    }
    let Some(query) = Query::parse(&message[4..]) else { return bare(RCODE::FormatError) };
    let Ok(class) = QCLASS::try_from(query.class) else { return bare(RCODE::Refused) };
    let kind = QTYPE::try_from(query.kind).unwrap_or(TYPE::Unknown(query.kind).into());
    let labels: Vec<_> = query.labels.iter().map(|&label| Label::new_unchecked(label)).collect();
    let question = Question::new(Name::new_with_labels(&labels), kind, class, false);

    let verdict = judge(zone, &query, &question);
    let mut packet = compose(id, question, &verdict, zone.ttl);
    packet.set_flags(flags & ECHOED);
    let code = packet.rcode();
    packet.additional_records.extend(query.edns.map(|edns| opt(edns, code)));

    let room = match transport {
        Transport::Udp => query.edns.map_or(0, |edns| edns.room).clamp(LEAST_ROOM, MOST_ROOM),
        Transport::Tcp => u16::MAX,
    };
    let bytes = packet.build_bytes_vec_compressed().ok()?;
    if bytes.len() > room.into() {
        // The client asks again over TCP, and has its turn then.
        packet.answers.clear();
        packet.set_flags(PacketFlag::TRUNCATION);
        return packet.build_bytes_vec_compressed().ok();
    }
    if let Verdict::Addresses(rotation) = verdict {
        rotation.turn();
    }
    Some(bytes)
}

fn judge<'a>(zone: &'a Zone, query: &Query, question: &Question) -> Verdict<'a> {
    if query.edns.is_some_and(|edns| edns.version > 0) {
        return Verdict::Error(RCODE::BADVERS);
    }
    let is_internet = matches!(question.qclass, QCLASS::CLASS(CLASS::IN) | QCLASS::ANY);
    let Some(host) = zone.host(query.name).filter(|_| is_internet) else {
        return Verdict::Error(RCODE::Refused);
    };
    match (question.qtype, host.any()) {
        (QTYPE::AXFR | QTYPE::IXFR, _) => Verdict::Error(RCODE::Refused),
        (QTYPE::TYPE(TYPE::SOA), _) => Verdict::Soa,
        // A resolver would believe an empty answer. After this one it asks another balancer.
        (QTYPE::TYPE(TYPE::A | TYPE::AAAA) | QTYPE::ANY, None) => {
            Verdict::Error(RCODE::ServerFailure)
        }
        (QTYPE::TYPE(TYPE::A), _) => Verdict::Addresses(&host.v4),
        (QTYPE::TYPE(TYPE::AAAA), _) => Verdict::Addresses(&host.v6),
        // One set of records is enough, by RFC 8482.
        (QTYPE::ANY, Some(rotation)) => Verdict::Addresses(rotation),
        _ => Verdict::NoData,
    }
}

fn compose<'a>(id: u16, question: Question<'a>, verdict: &Verdict, ttl: u32) -> Packet<'a> {
    let name = question.qname.clone();
    let record = |data| ResourceRecord::new(name.clone(), CLASS::IN, ttl, data);
    let mut packet = Packet::new_reply(id);
    packet.questions.push(question);
    match verdict {
        Verdict::Error(code) => {
            *packet.rcode_mut() = *code;
            return packet;
        }
        Verdict::Addresses(rotation) => {
            packet.answers.extend(rotation.vips().map(address).map(record));
        }
        Verdict::Soa => packet.answers.push(record(soa(&name, ttl))),
        Verdict::NoData => {}
    }
    if packet.answers.is_empty() {
        packet.name_servers.push(record(soa(&name, ttl)));
    }
    packet.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
    packet
}

fn address<'a>(vip: IpAddr) -> RData<'a> {
    match vip {
        IpAddr::V4(vip) => RData::A(vip.into()),
        IpAddr::V6(vip) => RData::AAAA(vip.into()),
    }
}

/// Each name is a zone. None has a secondary, so only `minimum` matters: how long "no data" holds.
fn soa<'a>(name: &Name<'a>, ttl: u32) -> RData<'a> {
    RData::SOA(SOA {
        mname: name.clone(),
        rname: Name::new_unchecked("nobody.invalid"),
        serial: 1,
        refresh: 3600,
        retry: 1200,
        expire: 604_800,
        minimum: ttl,
    })
}

/// Its TTL holds the code's upper bits, the version and the flags, by RFC 6891.
fn opt(asked: Edns, code: RCODE) -> ResourceRecord<'static> {
    let ttl = (code as u32 >> 4) << 24 | u32::from(asked.flags & DNSSEC_OK);
    let data = OPT { opt_codes: Vec::new(), udp_packet_size: MOST_ROOM, version: 0 };
    ResourceRecord::new(Name::new_unchecked(""), CLASS::IN, ttl, RData::OPT(data))
}
