//! `drain`, `disable`, `enable` and `weight`.

use lb_common::ids::BackendId;

use super::balancer::{Balancer, InForce};
use crate::{
    clock::Moment,
    config::Endpoint,
    control::{Action, Command, Failure, Target, status::printable},
    kernel::Sweep,
    ledger::{Admin, BackendRecord, Tenure, Unused},
};

impl Balancer {
    pub fn obey(&mut self, Command { target, action }: &Command) -> Result<(), Failure> {
        let in_force =
            self.in_force.as_ref().ok_or_else(|| Failure::internal("the daemon is not ready"))?;
        let retiring =
            self.ledger.backends.iter().filter(|(_, record)| is_retiring(record, target));
        let mut ids: Vec<_> = retiring.map(|(&id, _)| id).collect();
        match (find(in_force, target), action) {
            (Ok(id), _) => ids.push(id),
            // A backend that has left the file can still be waited for, or cut off.
            (Err(_), Action::Set(Admin::Draining | Admin::Disabled)) if !ids.is_empty() => {}
            (Err(failure), _) => return Err(failure),
        }
        let outcome = self.amend(|ledger| {
            for id in ids {
                ledger.backends.entry(id).and_modify(|record| match *action {
                    Action::Set(admin) if admin == record.admin => {}
                    Action::Set(admin) => (record.admin, record.joined) = (admin, Moment::now()),
                    Action::Weight(weight) => record.weight_override = Some(weight),
                });
            }
        });
        outcome?;
        log::info!("{}: {} {action}", printable(&target.service), target.backend);

        // Its flows must not come back with an `enable`.
        if let (Action::Set(Admin::Disabled), Some(InForce { plan, .. })) = (action, &self.in_force)
        {
            let mut sweep = Sweep::new(Unused::default());
            while !sweep.is_done() {
                self.kernel.sweep(&mut sweep, plan)?;
            }
        }
        Ok(())
    }
}

fn is_retiring(record: &BackendRecord, target: &Target) -> bool {
    let named = |name: Endpoint| name.names(record.identity.endpoint.address, record.port);
    matches!(record.tenure, Tenure::Retiring { .. })
        && *record.identity.service == target.service
        && target.backend.parse().is_ok_and(named)
}

fn find(InForce { config, plan }: &InForce, target: &Target) -> Result<BackendId, Failure> {
    let index = Failure::find_service(config, &target.service)?;
    let service = &config.services[index];
    let wanted = target.backend.parse().map_err(Failure::usage)?;
    let backends = service.backends.iter().zip(&plan.standings[index]);
    let named: Vec<_> =
        backends.filter(|(backend, _)| service.is_named(backend.endpoint, wanted)).collect();
    match named[..] {
        [(_, standing)] => Ok(standing.id),
        [] => Err(Failure::usage(format!(
            "{} has no backend {wanted}; `weir status` lists them",
            service.name
        ))),
        _ => Err(Failure::usage(format!(
            "{} has several backends at {wanted}; add the port",
            service.name
        ))),
    }
}
