//! The maps, and lookups in them. The daemon sets their sizes.
//!
//! All but the access rules are arrays, whose lookups the kernel inlines.

use core::mem::MaybeUninit;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC},
    helpers::{bpf_get_smp_processor_id, generated::bpf_jiffies64},
    macros::map,
    maps::{Array, LpmTrie},
};
use lb_common::{
    backend::{Backend, Repliers},
    counters::{Pressure, Totals, Traffic},
    flow::{Kind, Peers, Table},
    gauge::Gauge,
    ids::{AddressId, BackendId, LinkId, ServiceId},
    journal::{Change, Journal},
    link::{Arrival, Link, Mac},
    memo::{Memo, Page},
    net::{Address, Family, Protocol, Tuple},
    service::{LookupTable, Pool, Service, Subject, Vip},
    settings::{Features, Settings},
    time::Tick,
    word::{Line, Lines},
};

use crate::arrays;

macro_rules! maps {
    ($($name:ident: $value:ty,)*) => {$(
        #[map]
        pub static $name: Array<$value> = Array::with_max_entries(1, BPF_F_MMAPABLE);
    )*};
}

maps! {
    // Kept current by the daemon. They may be larger than a global can be.
    TABLES: LookupTable,
    // Read by the daemon.
    JOURNALS: Journal,
    // Pinned, and shared with the programs before and after this one.
    FLOWS: Line,
    PREVIOUS_FLOWS: Line,
    MEMOS: Line,
    TRAFFIC: Traffic,
    GAUGES: Gauge,
    TOTALS: Totals,
}

/// Whether a client may use a service.
#[map]
pub static ACCESS: LpmTrie<Subject, u8> = LpmTrie::with_max_entries(1, BPF_F_NO_PREALLOC);

/// The loader writes over the zeros. The compiler would use them, if it took this for constant.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata.settings")]
static mut SETTINGS: MaybeUninit<Settings> = MaybeUninit::zeroed();

#[inline(always)]
pub fn settings() -> &'static Settings {
    // SAFETY: it is filled and frozen before the program runs.
    unsafe { &*(&raw const SETTINGS).cast() }
}

#[inline(always)]
pub fn uses(features: Features) -> bool {
    settings().features.any(features)
}

#[inline(always)]
pub fn now() -> Tick {
    // SAFETY: the helper has no preconditions.
    Tick::from_jiffies(unsafe { bpf_jiffies64() }, settings().tick_scale)
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn vip(address: Address, family: Family) -> Option<&'static Vip> {
    settings().vips.find(address, arrays::vip, |entry| entry.is(address, family))
}

/// The link of a frame that is addressed to this host.
#[inline(always)]
pub fn arrival(ifindex: u32, vlan: u16, to: Mac) -> Option<LinkId> {
    let (key, usual) = (Arrival::key(ifindex, vlan, to), &settings().first_arrival);
    if key == usual.key {
        return Some(usual.value.link);
    }
    Some(settings().arrivals.find(key, arrays::arrival, |entry| entry.key == key)?.link)
}

/// The service that listens on a port of a VIP. The record of no service is all zeros.
#[inline(always)]
pub fn service(vip: &Vip, tuple: &Tuple) -> Option<(ServiceId, &'static Service)> {
    let id = vip.service(tuple.protocol, tuple.ports.destination(), arrays::listener);
    let id = id.unwrap_or(ServiceId::NONE);
    Some((id, arrays::service(id.index(tuple.family))?))
}

#[inline(always)]
pub fn link(id: LinkId) -> Option<&'static Link> {
    arrays::link(id.into())
}

#[inline(always)]
pub fn backend(id: BackendId) -> Option<&'static Backend> {
    arrays::backend(id.0)
}

#[inline(always)]
pub fn pool(index: u32) -> Pool {
    arrays::pool(index).map_or(Pool::EMPTY, |word| Pool(word.get()))
}

/// Whether a packet from this address may be a NAT backend's reply.
#[inline(always)]
pub fn may_reply(source: Address) -> bool {
    let (word, bit) = Repliers::place(source);
    uses(Features::NAT) && arrays::repliers(word).is_some_and(|set| set.0 & bit != 0)
}

#[inline(always)]
pub fn traffic(backend: BackendId) -> Option<&'static Traffic> {
    TRAFFIC.get(cpu() * settings().backends + backend.0)
}

#[inline(always)]
pub fn totals() -> Option<&'static Totals> {
    TOTALS.get(cpu())
}

#[inline(always)]
pub fn count(pressure: Pressure) {
    if let Some(totals) = totals() {
        totals.pressure[pressure as usize].bump(1);
    }
}

/// What flows' ids stand for.
pub struct Registry;

impl Peers for Registry {
    #[inline(always)]
    fn backend(&self, id: BackendId) -> Option<&Backend> {
        backend(id)
    }

    #[inline(always)]
    fn address(&self, id: AddressId) -> Option<Address> {
        arrays::address(id.into()).copied()
    }
}

pub struct Flows;

impl Lines for Flows {
    #[inline(always)]
    fn line(&self, index: u32) -> Option<&Line> {
        FLOWS.get(index)
    }

    #[inline(always)]
    fn is_journaled(&self) -> bool {
        uses(Features::SYNC)
    }

    #[inline(always)]
    fn note(&self, change: Change) {
        if let Some(journal) = JOURNALS.get(cpu()) {
            journal.write(change);
        }
    }
}

macro_rules! memories {
    ($($name:ident: $map:ident,)*) => {$(
        pub struct $name;

        impl Lines for $name {
            #[inline(always)]
            fn line(&self, index: u32) -> Option<&Line> {
                $map.get(index)
            }
        }
    )*};
}

memories! {
    PreviousFlows: PREVIOUS_FLOWS,
    Memos: MEMOS,
}

#[inline(always)]
pub fn flows(kind: Kind, protocol: Protocol) -> Table<'static, Flows> {
    let settings = settings();
    Table::new(&Flows, &settings.flows, &settings.secret, kind, protocol)
}

#[inline(always)]
pub fn previous_flows(kind: Kind, protocol: Protocol) -> Table<'static, PreviousFlows> {
    let settings = settings();
    Table::new(&PreviousFlows, &settings.previous_flows, &settings.secret, kind, protocol)
}

#[inline(always)]
pub fn page(memo: Memo, key: u64, now: Tick) -> Option<Page<'static>> {
    memo.page(&Memos, key, now)
}
