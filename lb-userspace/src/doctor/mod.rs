//! `weir doctor`: faults in the set-up, each with the command that mends it.
//!
//! Silence alone proves nothing, as a firewall or a dead host is silent too. So each experiment
//! has a control, and one whose control fails is reported as not checked, never as a fault.

mod backends;
mod host;
mod interfaces;
mod next_hops;
mod probe;
mod replies;
mod report;
mod shell;
mod site;
mod subject;
mod veth;
mod vips;
mod visit;
mod wire;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use report::{Check, Report};
use site::Site;
use subject::Subject;
use wire::Wire;

use crate::{
    cli::{counted, print},
    config::Source,
    control::{Client, status::Status},
    daemon::View,
    network::inspect,
    state_dir::StateDir,
};

/// A daemon answers only once it is ready, and a stopped one never.
const DAEMON_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// The config to examine if no daemon runs. Otherwise it is the daemon's config in force
    #[arg(short, long, value_name = "FILE", default_value = "/etc/weir/weir.yaml")]
    config: PathBuf,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub async fn run(options: Options, state: &StateDir, client: &Client) -> Result<()> {
    let mut report = Report::default();
    host::check(&mut report);
    match subject(&options, state, client, &mut report).await {
        Ok(subject) => examine(subject, client, &mut report).await?,
        // A user without privileges may be unable to read the file, and should hear why.
        Err(error) if !report.findings.is_empty() => {
            report.skip_all(&Check::ALL[2..], &format!("{error:#}"));
        }
        Err(error) => return Err(error),
    }
    report.conclude();
    print(if options.json { serde_json::to_string(&report)? } else { report.to_string() })?;
    ensure!(report.findings.is_empty(), "found {}", counted(report.findings.len(), "fault"));
    Ok(())
}

async fn status(client: &Client) -> Result<Status> {
    tokio::time::timeout(DAEMON_PATIENCE, client.status()).await.context("the daemon is silent")?
}

async fn subject(
    options: &Options,
    state: &StateDir,
    client: &Client,
    report: &mut Report,
) -> Result<Subject> {
    if let Some(daemon) = host::Daemon::find(state).await? {
        daemon.check_pins(state, report);
        let status = status(client).await?;
        "the daemon's config in force".clone_into(&mut report.examined);
        return Ok(Subject::in_force(status, state));
    }
    let config = Source::read(&options.config)?.parse()?;
    report.examined = options.config.display().to_string();
    report.skip_all(&[Check::Pins, Check::XdpMode], "no daemon can be reached");
    Ok(Subject::planned(&config))
}

async fn examine(subject: Subject, client: &Client, report: &mut Report) -> Result<()> {
    let topology = inspect::topology(subject.backend_addresses()).await?;
    let site = Site::new(subject, topology).await?;
    interfaces::check_xdp_mode(&site, report);
    check_locally(&site, report).await;
    if report.has_found(Check::Interfaces) {
        report.skip_all(&Check::REMOTE, "the interfaces must be mended first");
        return Ok(());
    }
    match Wire::open() {
        Ok(wire) => wire.listen_during(experiment(&site, &wire, client, report)).await,
        Err(error) => {
            report.skip_all(&Check::REMOTE, &format!("cannot open a packet socket: {error}"));
            Ok(())
        }
    }
}

/// The checks that send nothing, and whose faults the daemon does not log anyway.
async fn check_locally(site: &Site, report: &mut Report) {
    interfaces::check_presence(site, report);
    interfaces::check_mtu(site, report);
    veth::check(site, report).await;
}

async fn experiment(site: &Site, wire: &Wire, client: &Client, report: &mut Report) -> Result<()> {
    let ways = next_hops::check(site, wire, report).await?;
    let (fates, visits) =
        tokio::join!(vips::trace(site, wire, &ways, client), visit::all(site, wire, &ways));
    let fates = fates?;
    vips::judge(site, &fates, report);
    if fates.values().any(|&fate| fate == vips::Fate::Muffled) {
        veth::blame_hidden_peers(site, report).await;
    }
    backends::judge(site, &visits, report);
    replies::judge(&visits, &fates, report);
    Ok(())
}

pub async fn log_local_findings(view: View) {
    let Ok(snapshot) = view.latest().await else { return };
    let subject = Subject { xdp: snapshot.attachment.hook, ..Subject::planned(&snapshot.config) };
    let site = Site::new(subject, snapshot.topology.clone());
    // It would keep the maps of a replaced program alive.
    drop(snapshot);
    let mut report = Report::default();
    match site.await {
        Ok(site) => check_locally(&site, &mut report).await,
        Err(error) => log::warn!("cannot look for faults in the set-up: {error:#}"),
    }
    for finding in report.findings.iter().chain(&report.warnings) {
        log::warn!("{}", finding.lines().join(" "));
    }
}
