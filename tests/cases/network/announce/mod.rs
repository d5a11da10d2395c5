//! Announcing VIPs.

mod bgp;
mod routes;
mod segment;
mod vrrp;

use std::net::IpAddr;

use weir_lab::{Family, Lab, json, lab::Subnet};

/// A host of a subnet, in both families.
fn both(subnet: Subnet, host: u8) -> [IpAddr; 2] {
    Family::ALL.map(|family| subnet.host(family, host))
}

/// Has backend A serve `web` at one VIP of each family, and B serve `other` at another.
fn two_services(lab: &mut Lab) -> [[IpAddr; 2]; 2] {
    let vips = [1, 2].map(|host| both(Subnet::VIPS, host));
    let mut services = [(); 2].map(|()| lab.weir.config["services"][0].clone());
    for (index, (service, name)) in services.iter_mut().zip(["web", "other"]).enumerate() {
        service["name"] = json!(name);
        service["vip"] = json!(vips[index]);
        service["backends"] = json!([lab.backends[index].address]);
    }
    lab.weir.config["services"] = json!(services);
    vips
}
