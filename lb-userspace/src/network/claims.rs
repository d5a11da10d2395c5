//! The routes and addresses by which the host lays claim to VIPs.
//!
//! The kernel holds them, so they outlive the daemon as forwarding does.

use std::{collections::BTreeSet, io, net::IpAddr};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::{
    AddressAddRequest, RouteMessageBuilder,
    packet_route::{
        AddressFamily,
        address::{AddressAttribute, AddressFlags, AddressScope, CacheInfo},
        route::{RouteAttribute, RouteMessage, RouteType},
    },
};
use serde::{Deserialize, Serialize};

use super::netlink::{Netlink, ip};

/// Marks a route or an address as Weir's. Linux's `rtnetlink.h` gives this number to no other.
pub(super) const PROTOCOL: u8 = 87;
/// Far from the defaults, so that another's route to a VIP can stand beside ours.
const METRIC: u32 = 8700;

/// Where a VIP is announced.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Venue {
    /// As a host route in this routing table.
    Table(u32),
    /// As an address of the device with this index.
    Segment(u32),
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Claim {
    pub venue: Venue,
    pub vip: IpAddr,
}

pub struct Claims(Netlink);

impl Claims {
    pub fn open() -> Result<Self> {
        // Only then does the kernel filter a dump, and the main table may hold a million routes.
        let (connection, handle, _) =
            rtnetlink::new_connection_with_strict_check().context("cannot open netlink")?;
        tokio::spawn(connection);
        Ok(Self(Netlink(handle)))
    }

    /// Those that the kernel holds in these venues.
    pub async fn held(&self, venues: &BTreeSet<Venue>) -> Result<BTreeSet<Claim>> {
        let mut held = BTreeSet::new();
        for &venue in venues {
            let Venue::Table(table) = venue else { continue };
            for family in [AddressFamily::Inet, AddressFamily::Inet6] {
                let vips = self.routed(table, family).await?;
                held.extend(vips.into_iter().map(|vip| Claim { venue, vip }));
            }
        }
        if venues.iter().any(|venue| matches!(venue, Venue::Segment(_))) {
            let addresses = self.0.addresses().await?.into_iter().filter(|it| it.is_claim);
            let claims = addresses
                .map(|it| Claim { venue: Venue::Segment(it.ifindex), vip: it.prefix.addr() });
            held.extend(claims.filter(|claim| venues.contains(&claim.venue)));
        }
        Ok(held)
    }

    async fn routed(&self, table: u32, family: AddressFamily) -> Result<Vec<IpAddr>> {
        let mut question = routes_in(table).build();
        question.header.address_family = family;
        let vips = self.0.0.route().get(question).execute().try_filter_map(async |route| {
            Ok(route.attributes.iter().find_map(|attribute| match attribute {
                RouteAttribute::Destination(vip) => ip(vip),
                _ => None,
            }))
        });
        vips.try_collect().await.with_context(|| format!("cannot list routing table {table}"))
    }

    pub async fn add(&self, Claim { venue, vip }: Claim) -> Result<()> {
        let outcome = match venue {
            Venue::Table(table) => self.0.0.route().add(route(table, vip)?).execute().await,
            Venue::Segment(ifindex) => self.address(ifindex, vip).execute().await,
        };
        Ok(outcome.map_err(plain)?)
    }

    pub async fn remove(&self, Claim { venue, vip }: Claim) -> Result<()> {
        let outcome = match venue {
            Venue::Table(table) => self.0.0.route().del(route(table, vip)?).execute().await,
            Venue::Segment(ifindex) => {
                let address = self.address(ifindex, vip).message_mut().clone();
                self.0.0.address().del(address).execute().await
            }
        };
        Ok(outcome.map_err(plain)?)
    }

    /// An address that the kernel answers for, and never chooses as a source.
    fn address(&self, ifindex: u32, vip: IpAddr) -> AddressAddRequest {
        let mut request = self.0.0.address().add(ifindex, vip, IpNet::from(vip).prefix_len());
        let message = request.message_mut();
        message.attributes.push(AddressAttribute::Protocol(PROTOCOL.into()));
        if vip.is_ipv4() {
            message.header.scope = AddressScope::Host;
        } else {
            let mut deprecated = CacheInfo::default();
            (deprecated.ifa_preferred, deprecated.ifa_valid) = (0, u32::MAX);
            // The balancer that it is taken over from may still answer for it.
            let flags = AddressFlags::Nodad | AddressFlags::Noprefixroute;
            message
                .attributes
                .extend([AddressAttribute::CacheInfo(deprecated), AddressAttribute::Flags(flags)]);
        }
        request
    }
}

/// They are blackholes, since only a routing daemon reads them, and those need no interface.
fn routes_in(table: u32) -> RouteMessageBuilder {
    let routes = RouteMessageBuilder::<IpAddr>::new();
    routes.table_id(table).protocol(PROTOCOL.into()).kind(RouteType::BlackHole)
}

fn route(table: u32, vip: IpAddr) -> Result<RouteMessage> {
    let route = routes_in(table).destination_prefix(vip, IpNet::from(vip).prefix_len())?;
    Ok(route.priority(METRIC).build())
}

/// The kernel's own word for a refusal.
fn plain(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(refusal) => refusal.to_io(),
        other => io::Error::other(other),
    }
}
