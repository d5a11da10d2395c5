//! The `weir` command.

mod capture;
mod detach;
mod drain;
mod generate;
mod inspect;
mod serving;
mod status;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::{
    agent,
    config::Source,
    control::{Client, Failure, Target, Weighting},
    daemon, doctor, etcd, import, simulate,
    state_dir::StateDir,
    top,
};

/// A layer-4 load balancer on XDP
#[derive(Parser)]
#[command(name = "weir", version)]
struct Arguments {
    /// Keep all state in DIR, with the pins in DIR/bpf, not in /run/weir, /var/lib/weir and /sys/fs/bpf/weir
    #[arg(long, global = true, env = "WEIR_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct ConfigFile {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = "/etc/weir/weir.yaml")]
    config: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon in the foreground. SIGHUP reloads. Forwarding goes on when it exits
    Run {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        etcd: etcd::Follow,
    },
    /// Validate a config file, without root
    Check {
        #[command(flatten)]
        file: ConfigFile,
        /// It holds only a host's own settings, and the services come from etcd
        #[arg(long)]
        host: bool,
    },
    /// Apply the daemon's config file again, or fail and change nothing
    Reload,
    /// Stop the daemon, stop forwarding, and remove all that Weir set up
    Detach,
    /// Show services, backends, counters and drops
    Status {
        /// Print JSON instead of tables
        #[arg(long)]
        json: bool,
    },
    /// Watch rates, shares, health and drops, live
    Top(top::Options),
    /// List the live flows
    Flows(inspect::Flows),
    /// Say where a flow would go, and why
    Explain(inspect::Explain),
    /// Record packets as they come and as they leave, with what became of each
    Capture(capture::Options),
    /// Look for faults in the set-up, and print the command that mends each
    Doctor(doctor::Options),
    /// Give a backend no new connections
    Drain {
        #[command(flatten)]
        target: Target,
        /// Show progress until its last connection ends
        #[arg(long)]
        wait: bool,
        /// Wait no longer than this, such as 30s or 5m, and then fail
        #[arg(long, value_name = "T", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Give a backend no new connections, and cut those that it has
    Disable(Target),
    /// Undo drain or disable
    Enable(Target),
    /// Override a backend's weight, until its weight in the file changes
    Weight {
        #[command(flatten)]
        target: Target,
        /// From 0 to 65535
        weight: u16,
    },
    /// Withdraw every announcement. Forwarding goes on
    Leave,
    /// Undo leave
    Join,
    /// Succeed only if this balancer should get traffic, for keepalived to track
    Serving(serving::Options),
    /// Validate a config file, and store its services in etcd for a fleet to follow
    Publish(etcd::Publish),
    /// Turn ipvsadm-save output or a keepalived.conf into a config, without root
    Import(import::Options),
    /// Print the config's JSON Schema, shell completions or the man page
    Generate(generate::Options),
    /// Compare schedulers or subsetting rules on simulated traffic, without root
    Simulate(simulate::Options),
    /// On a backend: report its load to balancers, and drain it on request
    Agent(agent::Options),
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let filter =
        env_logger::Env::default().default_filter_or("warn,lb_userspace=info,netlink=error");
    env_logger::Builder::from_env(filter).format_timestamp_millis().format_target(false).init();

    let mut runtime = match arguments.command {
        // The daemon's loop has the main thread, so probes go on while it loads a program.
        Command::Run { .. } => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let outcome = runtime
        .worker_threads(2)
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| runtime.block_on(run(arguments)));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as in `weir status | head`.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let failure = Failure::from(&error);
            eprintln!("{}{failure}", if failure.is_usage { "" } else { "weir: " });
            ExitCode::from(if failure.is_usage { 2 } else { 1 })
        }
    }
}

async fn run(Arguments { state_dir, command }: Arguments) -> Result<()> {
    let state = StateDir::new(state_dir.as_deref());
    let client = Client(state.socket());
    match command {
        Command::Run { file, etcd } => daemon::run(file.config, etcd, &state).await,
        Command::Check { file, host: true } => {
            Source::read(&file.config)?.check_as_host()?;
            print(format_args!("{} is valid as a host's settings", file.config.display()))
        }
        Command::Check { file, host: false } => {
            let services = Source::read(&file.config)?.parse()?.services;
            let backends = services.iter().map(|service| service.backends.len()).sum();
            print(format_args!(
                "{} is valid: {}, {}",
                file.config.display(),
                counted(services.len(), "service"),
                counted(backends, "backend")
            ))
        }
        Command::Simulate(options) => {
            let blame = |error: anyhow::Error| Failure {
                is_usage: !error.is::<io::Error>(),
                ..Failure::from(&error)
            };
            print(simulate::run(&options).map_err(blame)?.trim_end())
        }
        Command::Agent(options) => agent::run(options).await,
        Command::Top(options) => top::run(options, &client).await,
        Command::Flows(options) => inspect::flows(options, &client).await,
        Command::Explain(options) => inspect::explain(options, &client).await,
        Command::Capture(options) => capture::run(options, &client).await,
        Command::Doctor(options) => doctor::run(options, &state, &client).await,
        Command::Leave => client.post("leave", &()).await,
        Command::Join => client.post("join", &()).await,
        Command::Serving(options) => serving::run(&options, &client).await,
        Command::Publish(options) => etcd::publish(options).await,
        Command::Import(options) => import::run(&options),
        Command::Generate(options) => generate::run(&options),
        Command::Reload => client.post("reload", &()).await,
        Command::Detach => detach::detach(&state, &client).await,
        Command::Status { json: true } => print(str::from_utf8(&client.get("status").await?)?),
        Command::Status { json: false } => print(status::render(&client.status().await?)),
        Command::Drain { target, wait, timeout } => {
            client.post("drain", &target).await?;
            if wait || timeout.is_some() {
                drain::wait(&client, &target, timeout).await
            } else {
                Ok(())
            }
        }
        Command::Disable(target) => client.post("disable", &target).await,
        Command::Enable(target) => client.post("enable", &target).await,
        Command::Weight { target, weight } => {
            client.post("weight", &Weighting { target, weight }).await
        }
    }
}

/// Unlike `println!`, it does not panic when the pipe is closed.
pub(crate) fn print(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout().lock(), "{text}")?)
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
