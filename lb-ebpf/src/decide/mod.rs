//! Finding a packet's flow, or making one.

mod access;
mod affinity;
mod carry;
pub mod direct;
mod host;
mod nat;
mod replies;
pub mod schedule;
mod track;
mod watch;

use lb_common::{
    counters::Reason,
    flow::{Key, Kind},
    ids::ServiceId,
    service::Vip,
    settings::Features,
};

use crate::{
    case::Case,
    frame::Context,
    maps,
    subprogram::subprogram,
    verdict::{Step, Verdict},
};

subprogram! {
    weir_decide: pub fn decide(context: Context; case: &mut Case) -> Step {
        // Replies come first, since a VIP may also be the source address of `full-nat`.
        if maps::may_reply(case.tuple.source) && replies::find(case) {
            return replies::follow(case);
        }
        let vip = maps::vip(case.tuple.destination, case.tuple.family).ok_or(Verdict::PASS)?;
        request(context, vip, case)
    }
}

#[inline(always)]
fn request(context: Context, vip: &Vip, case: &mut Case) -> Step {
    let (id, service) = maps::service(vip, &case.tuple).ok_or(Reason::Unserved)?;
    case.service = id;
    case.key = Key::new(&case.tuple, vip.id);
    case.place = case.key.place(&maps::settings().secret);
    let permitted = access::permits(service, case);

    // A flow outlives its service for a while, so it is looked for even where there is none.
    for (features, kind) in [(Features::DIRECT, Kind::Direct), (Features::NAT, Kind::Nat)] {
        if permitted
            && maps::uses(features)
            && vip.tracks(kind, case.key.protocol)
            && track::resume(kind, case)
        {
            affinity::keep(service, case);
            return Ok(());
        }
    }
    if vip.passes && (case.service == ServiceId::NONE || host::has_connection(context, case)) {
        return Err(Verdict::PASS);
    }
    if case.service == ServiceId::NONE {
        return Err(Reason::Unserved.into());
    }
    if !permitted {
        return Err(Reason::Denied.into());
    }
    if maps::uses(Features::NAT) && service.mode.kind() == Kind::Nat {
        nat::start(context, case)
    } else {
        direct::start(service, case)?;
        affinity::keep(service, case);
        Ok(())
    }
}
