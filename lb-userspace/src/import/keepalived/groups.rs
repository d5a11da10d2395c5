//! `virtual_server_group`: lists and ranges of addresses, under a name.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
    rc::Rc,
};

use ipnet::IpNet;

use super::block::Block;
use crate::{
    config::Limits,
    import::{
        lvs,
        notes::{Notes, Spot},
    },
};

/// Addresses with ports, over all groups: each VIP that a config can have, on a few ports.
const MOST_LISTENERS: usize = 8 * Limits::ADDRESSES;

pub struct Group {
    pub spot: Spot,
    pub listeners: Rc<[SocketAddr]>,
    pub is_used: bool,
}

pub fn take(top: &mut Block, notes: &mut Notes) -> HashMap<String, Group> {
    let (mut groups, mut room) = (HashMap::new(), MOST_LISTENERS);
    for block in top.take_all(&["virtual_server_group"]) {
        block.note_values_from(1, notes);
        let mut listeners = Vec::new();
        for entry in &block.inner {
            entry.note_rest(notes);
            match members(entry, room.min(Limits::ADDRESSES)) {
                Ok(members) => {
                    entry.note_values_from(1, notes);
                    room -= members.len();
                    listeners.extend(members);
                }
                Err(why) => notes.left_out(&entry.spot, format!("`{}`", entry.keyword), why),
            }
        }
        let name = block.value(0).unwrap_or_default().to_owned();
        let group = Group { spot: block.spot, listeners: listeners.into(), is_used: false };
        if let Some(earlier) = groups.insert(name, group) {
            notes.left_out(&earlier.spot, "this group", "one below has the same name");
        }
    }
    groups
}

fn members(entry: &Block, room: usize) -> Result<Vec<SocketAddr>, String> {
    if entry.keyword == "fwmark" {
        return Err(lvs::NO_FWMARK.to_owned());
    }
    let first = entry.keyword.split(['-', '/']).next().unwrap_or_default();
    let first = lvs::listener(lvs::endpoint(first, entry.value(0))?);
    let range = range(&entry.keyword, first.ip()).ok_or("this is not a range of addresses")?;
    if range.end() - range.start() >= room as u128 {
        return Err(format!("a config can have at most {} VIPs", Limits::ADDRESSES));
    }
    let address = |bits: u128| match first {
        SocketAddr::V4(_) => IpAddr::from(Ipv4Addr::from_bits(bits as u32)),
        SocketAddr::V6(_) => Ipv6Addr::from_bits(bits).into(),
    };
    Ok(range.map(|bits| SocketAddr::new(address(bits), first.port())).collect())
}

/// `10.0.0.1`, `10.0.0.1-9`, `10.0.0.1-10.0.1.9` or `10.0.0.8/29`, and the same for IPv6.
fn range(text: &str, first: IpAddr) -> Option<RangeInclusive<u128>> {
    let bits = |address| match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    let last = match text.split_once('-').map(|(_, end)| (end, end.parse::<IpAddr>())) {
        None if text.contains('/') => {
            bits(text.parse::<IpNet>().ok().filter(|it| it.network() == first)?.broadcast())
        }
        None => bits(first),
        Some((_, Ok(last))) => (last.is_ipv4() == first.is_ipv4()).then(|| bits(last))?,
        Some((end, _)) if first.is_ipv4() => {
            bits(first) & !0xff | u128::from(end.parse::<u8>().ok()?)
        }
        Some((end, _)) => bits(first) & !0xffff | u128::from(u16::from_str_radix(end, 16).ok()?),
    };
    Some(bits(first)..=last).filter(|range| !range.is_empty())
}
