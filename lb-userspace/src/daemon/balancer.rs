//! The daemon's state, and the one path by which any change reaches the kernel.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use lb_common::ids::BackendId;
use tokio::sync::{mpsc, watch};

use super::{capture::Capture, journal, origin::Candidate};
use crate::{
    clock::Moment,
    config::Config,
    health::{Monitor, News, Report},
    kernel::{self, Diverter, Kernel},
    ledger::Ledger,
    network::{Topology, Wanted},
    plan::{self, Facts, Plan, Wiring},
};

const LEDGER: &str = "ledger";
const FINDINGS: &str = "findings";

/// What is in force.
#[derive(Clone)]
pub struct InForce {
    pub config: Arc<Config>,
    pub plan: Arc<Plan>,
}

pub struct Balancer {
    pub kernel: Kernel,
    pub ledger: Arc<Ledger>,
    pub in_force: Option<InForce>,
    pub topology: Arc<Topology>,
    wanted: watch::Sender<Wanted>,
    pub monitor: Monitor,
    diverter: Diverter,
    /// A config that waits for its first probes.
    coming: Option<Arc<Config>>,
    pub factors: HashMap<BackendId, f64>,
    pub capture: Option<Capture>,
    findings_saved: bool,
    /// Why the kernel lags behind what the daemon knows, if it does.
    pub trouble: Option<String>,
}

impl Balancer {
    /// Takes over from the daemon that ran before, if there was one.
    pub fn adopt(
        kernel: Kernel,
        wanted: watch::Sender<Wanted>,
        topology: Arc<Topology>,
    ) -> Result<(Self, mpsc::UnboundedReceiver<Report>)> {
        let ledger = kernel.pins.load(LEDGER)?.unwrap_or_default();
        let (monitor, reports) = Monitor::new(kernel.pins.load(FINDINGS)?.unwrap_or_default());
        let balancer = Self {
            kernel,
            ledger,
            in_force: None,
            topology,
            wanted,
            monitor,
            diverter: Diverter::default(),
            coming: None,
            factors: HashMap::new(),
            capture: None,
            findings_saved: true,
            trouble: None,
        };
        Ok((balancer, reports))
    }

    pub fn is_ready(&self) -> bool {
        self.in_force.is_some()
    }

    /// Gets ready for a config that is to come, or for none.
    pub fn prepare(&mut self, coming: Option<Arc<Config>>) -> Result<()> {
        self.coming = coming;
        self.watch_backends()?;
        self.watch_network();
        Ok(())
    }

    fn configs(&self) -> Vec<Arc<Config>> {
        self.in_force.iter().map(|it| &it.config).chain(&self.coming).cloned().collect()
    }

    /// Runs the probes and asks the agents of the config in force, and of the one to come.
    fn watch_backends(&mut self) -> Result<()> {
        let configs = self.configs();
        self.monitor.watch(configs.iter().flat_map(|config| &config.services), || {
            let interfaces: Vec<_> =
                configs.iter().flat_map(|config| config.interfaces.clone()).collect();
            self.diverter.cover(&Wiring::new(&interfaces, &self.topology), &self.kernel.pins)
        })
    }

    fn watch_network(&self) {
        let (configs, coming) = (self.configs(), &self.coming);
        let configured = configs
            .iter()
            .flat_map(|config| &config.services)
            .flat_map(|service| &service.backends);
        let retiring = self.ledger.backends.values().map(|record| record.identity.endpoint);
        let destinations = configured
            .map(|backend| backend.endpoint)
            .chain(retiring)
            .map(|endpoint| endpoint.address)
            .collect();
        let interfaces =
            configs.iter().flat_map(|config| config.interfaces.iter().cloned()).collect();
        self.wanted.send_if_modified(|wanted| {
            // A coming config gets a fresh look, since its interfaces may be only just made.
            let changed = coming.is_some()
                || wanted.destinations != destinations
                || wanted.interfaces != interfaces;
            *wanted =
                Wanted { edition: wanted.edition + u64::from(changed), destinations, interfaces };
            changed
        });
    }

    /// Whether enough is known of a [prepared](Self::prepare) config to switch to it.
    pub fn has_settled(&self, config: &Config, out_of_patience: bool) -> bool {
        let mut backends = config.services.iter().flat_map(|service| &service.backends);
        self.monitor.has_settled()
            && self.topology.edition == self.wanted.borrow().edition
            && (out_of_patience
                || backends.all(|backend| self.topology.has_settled(backend.endpoint.address)))
    }

    pub fn switch_to(&mut self, candidate: Candidate, prepared: Result<()>) -> Result<()> {
        journal::foreign_sources(&candidate.config, &self.topology);
        let outcome = candidate
            .check_interfaces(&self.topology)
            .and(prepared)
            .and_then(|()| self.apply(candidate.config, Ledger::clone(&self.ledger)));
        if self.is_ready() {
            self.prepare(None).unwrap_or_else(|error| log::error!("{error:#}"));
            self.findings_saved = false;
            self.save_findings();
        }
        outcome
    }

    pub fn hear(&mut self, reports: impl Iterator<Item = Report>) {
        let news = reports.map(|report| self.monitor.record(report)).max().unwrap_or_default();
        if news == News::Maintenance {
            self.watch_backends().unwrap_or_else(|error| log::error!("{error:#}"));
        }
        if news != News::Nothing {
            self.findings_saved = false;
            self.reconcile();
        }
    }

    pub fn see(&mut self, topology: Arc<Topology>) {
        let before = std::mem::replace(&mut self.topology, topology);
        if before.devices != self.topology.devices {
            self.watch_backends().unwrap_or_else(|error| log::error!("{error:#}"));
        }
        self.reconcile();
        // A client's next packet would mend its flow, but one that waits for a reply sends none.
        let Some(InForce { config, .. }) = &self.in_force else { return };
        let wiring = Wiring::new(&config.interfaces, &self.topology);
        for &gateway in &self.topology.default_gateways {
            if let [Some(old), Some(new)] = [&before, &self.topology]
                .map(|topology| wiring.hop(gateway, &self.ledger, topology))
                && old != new
            {
                log::info!(
                    "the gateway {} has moved from {} to {}",
                    gateway.address,
                    old.mac(),
                    new.mac()
                );
                kernel::redirect(&self.kernel.store, old, new);
            }
        }
    }

    /// Brings the kernel in line with what is known now. If that fails, the upkeep tries again.
    pub fn reconcile(&mut self) {
        let trouble = self.amend(|_| {}).err().map(|error| format!("{error:#}"));
        if let Some(trouble) = trouble.as_ref().filter(|&new| Some(new) != self.trouble.as_ref()) {
            log::error!("cannot update the data plane, and will keep trying: {trouble}");
        }
        self.trouble = trouble;
    }

    /// Changes the ledger, and puts the change in force.
    pub fn amend(&mut self, change: impl FnOnce(&mut Ledger)) -> Result<()> {
        let Some(InForce { config, .. }) = &self.in_force else { return Ok(()) };
        let mut ledger = Ledger::clone(&self.ledger);
        change(&mut ledger);
        self.apply(config.clone(), ledger)
    }

    fn apply(&mut self, config: Arc<Config>, mut ledger: Ledger) -> Result<()> {
        let (topology, now) = (&*self.topology, Moment::now());
        let wiring = Wiring::new(&config.interfaces, topology);
        ledger.enrol(&config, &plan::default_sources(&config, topology), wiring.names(), now)?;
        let plan = Plan::new(&Facts {
            config: &config,
            ledger: &ledger,
            topology,
            wiring: &wiring,
            verdicts: &self.monitor.verdicts,
            advice: &self.monitor.advice,
            factors: &self.factors,
            tapping: self.capture.as_ref().and_then(|capture| capture.tapping(&config).ok()),
            now,
        });

        let changed = ledger != *self.ledger;
        if changed {
            self.kernel.pins.save(LEDGER, &ledger)?;
        }
        let attachment = self.kernel.attachment().cloned();
        let outcome = self.kernel.apply(&plan);
        let same_config =
            self.in_force.as_ref().is_some_and(|old| Arc::ptr_eq(&old.config, &config));
        if outcome.is_ok() || (same_config && self.kernel.salvage(&plan)) {
            let new = InForce { config, plan: plan.into() };
            journal::interfaces(
                self.in_force.as_ref(),
                &new,
                attachment.as_ref(),
                self.kernel.attachment(),
            );
            journal::backends(self.in_force.as_ref(), &new);
            (self.ledger, self.in_force) = (ledger.into(), Some(new));
        } else if changed {
            self.kernel.pins.save(LEDGER, &self.ledger)?;
        }
        outcome
    }

    /// Verdicts are saved after they are in force, and not on the way there.
    pub fn save_findings(&mut self) {
        if self.is_ready() && !std::mem::replace(&mut self.findings_saved, true) {
            self.kernel
                .pins
                .save(FINDINGS, &self.monitor.findings())
                .unwrap_or_else(|error| log::warn!("{error:#}"));
        }
    }
}
