//! One probe of one backend, over and over.

use std::{
    io,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use lb_common::{backend::Mode, flow::Kind, schedule::Load};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::TlsConnector;

use super::{
    Report, Tally, datagram, http,
    socket::{Line, Transport},
    verdict::{Judge, Outcome},
};
use crate::{
    clock::Moment,
    config::{Check, Endpoint, Method, Service},
    kernel::Diversions,
};

/// However its traffic fails, a backend's probe is hurried at most this often.
const HURRY_GAP: Duration = Duration::from_secs(1);
/// While a hurried probe has not passed, another starts this soon after it, up to `fall` in all.
const STAGGER: Duration = Duration::from_millis(50);
const LONGEST_BURST: u32 = 5;
/// Where a service on `any` port is knocked on. A refusal shows a living host just as well.
const DISCARD_PORT: u16 = 9;

/// A check of one backend. Services that would make the same one share it.
#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Probe {
    pub address: IpAddr,
    /// `None` for a ping, and for a service on `any` port.
    pub port: Option<u16>,
    pub detour: Option<Detour>,
    pub check: Arc<Check>,
}

/// The way by which a probe reaches the VIP on its backend.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Detour {
    pub vip: IpAddr,
    pub mode: Mode,
    pub gue_port: u16,
}

impl Probe {
    pub fn of(service: &Service, backend: Endpoint) -> Option<Self> {
        let health = service.health.as_ref()?;
        // The probe's socket has the backend's family, and can stand in only for a VIP of the same.
        let vip =
            service.vips.iter().filter(|vip| vip.is_ipv4() == backend.address.is_ipv4()).min();
        let vip = vip.filter(|_| health.via_vip && service.mode.kind() == Kind::Direct);
        Some(Self {
            address: backend.address,
            port: health
                .port
                .or(service.port_of(backend))
                .filter(|_| health.check.method != Method::Ping),
            detour: vip.map(|&vip| Detour { vip, mode: service.mode, gue_port: service.gue_port }),
            check: health.check.clone(),
        })
    }
}

/// What the daemon's loop shares with a probe's task.
#[derive(Default)]
pub struct Pulse {
    hurry: Notify,
    microseconds: AtomicU32,
}

impl Pulse {
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    /// Waits for a call to hurry, and for `earliest`.
    async fn hurried(&self, earliest: Instant) {
        self.hurry.notified().await;
        sleep_until(earliest).await;
    }

    pub fn time(&self) -> Duration {
        Duration::from_micros(self.microseconds.load(Relaxed).into())
    }
}

pub struct Prober {
    pub probe: Probe,
    pub tls: Option<TlsConnector>,
    pub diversions: Option<Diversions>,
    pub tally: Arc<Tally>,
}

impl Prober {
    pub async fn repeat(
        self,
        up: Option<bool>,
        pulse: Arc<Pulse>,
        reports: mpsc::UnboundedSender<Report>,
    ) {
        let Check { interval, rise, fall, .. } = *self.probe.check;
        let mut judge = Judge::new(up, rise, fall);
        let mut due = super::first_due(interval);
        let (mut burst, mut calm_until) = (1, Instant::now());
        loop {
            let attempt = async |delay: Duration| {
                if !delay.is_zero() {
                    sleep(delay).await;
                }
                let began = Instant::now();
                Box::pin(self.attempt()).await.map(|outcome| (outcome, began.elapsed()))
            };
            let mut attempts: FuturesUnordered<_> =
                (0..burst).map(|number| attempt(STAGGER * number)).collect();
            while let Some(result) = attempts.next().await {
                let Ok((outcome, time)) = result.inspect_err(|error| {
                    log::debug!("cannot probe {}: {error}", self.probe.address);
                }) else {
                    break;
                };
                let passed = outcome.is_ok();
                self.tally.record(passed, time);
                if let Some(verdict) = judge.hear(outcome, Moment::now()) {
                    _ = reports.send(Report::Verdict(self.probe.clone(), verdict));
                }
                if passed {
                    pulse.microseconds.store(
                        Load::smooth(pulse.microseconds.load(Relaxed), time.as_micros() as u32),
                        Relaxed,
                    );
                    break;
                }
            }
            drop(attempts);

            burst = tokio::select! {
                () = sleep_until(due) => {
                    due = super::next_due(due, interval);
                    1
                }
                () = pulse.hurried(calm_until) => {
                    calm_until = Instant::now() + HURRY_GAP;
                    fall.min(LONGEST_BURST)
                }
            };
        }
    }

    /// An error is this host's own trouble, such as having no descriptors, and says nothing of the backend.
    async fn attempt(&self) -> io::Result<Outcome> {
        let Check { method, timeout: limit, .. } = &*self.probe.check;
        let (transport, usual_port) = match method {
            Method::Tcp => (Transport::Tcp, DISCARD_PORT),
            Method::Http { tls, .. } | Method::Grpc { tls, .. } => {
                (Transport::Tcp, if tls.is_some() { 443 } else { 80 })
            }
            Method::Udp { .. } => (Transport::Udp, DISCARD_PORT),
            Method::Dns { .. } => (Transport::Udp, 53),
            Method::Ping => (Transport::Icmp, 0),
        };
        let mut line = Line::open(
            &self.probe,
            transport,
            self.probe.port.unwrap_or(usual_port),
            self.diversions.as_ref(),
        )?;
        let outcome = timeout(*limit, self.converse(&mut line)).await;
        let outcome = outcome.unwrap_or_else(|_| match method {
            // With no answer to expect, only a refusal fails.
            Method::Udp { expect: None, .. } => Ok(()),
            _ => Err(format!("no answer within {}", humantime::format_duration(*limit))),
        });
        Ok(match self.probe.detour {
            Some(detour) => outcome.map_err(|why| format!("{why}, at the VIP {}", detour.vip)),
            None => outcome,
        })
    }

    async fn converse(&self, line: &mut Line) -> Outcome {
        match &self.probe.check.method {
            Method::Tcp => match line.connect().await {
                Err(error)
                    if self.probe.port.is_none()
                        && error.kind() == io::ErrorKind::ConnectionRefused =>
                {
                    Ok(())
                }
                outcome => outcome.map(drop).map_err(|error| line.complain(&error)),
            },
            Method::Http { request, .. } => {
                Box::pin(http::get(line, request, self.tls.as_ref())).await
            }
            Method::Grpc { service, host, .. } => {
                Box::pin(http::grpc(line, service, host.as_deref(), self.tls.as_ref())).await
            }
            Method::Udp { send, expect } => datagram::udp(line, send, expect.as_deref()).await,
            Method::Dns { name } => datagram::dns(line, name.as_deref()).await,
            Method::Ping => datagram::ping(line).await,
        }
    }
}
