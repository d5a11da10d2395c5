//! `cargo xtask bench`. `docs/performance.md` describes the method.

mod chart;
mod choices;
mod control;
mod health;
mod measure;
mod memory;
mod modes;
mod publish;
mod refusals;
mod requests;
mod sync;
mod table;
mod through;
mod traffic;
mod workloads;

use std::process::Stdio;

use anyhow::{Context, Result};
use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets};
use weir_lab::{Mode, Weir, process::output};

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
enum Section {
    /// Each mode and family, at each number of flows
    Modes,
    /// Many VIPs, floods, whole connections, other traffic and two CPUs
    Workloads,
    /// Real traffic through veth, beside nftables and HAProxy
    Through,
    /// How many new flows a second `sync` carries
    Sync,
    /// The flow table's size, when it is full
    Memory,
    /// The lookup table, beside classic Maglev
    Table,
    /// The daemon's commands, on large configs
    Control,
    /// The cost of each scheduler's choice, and real requests to unequal backends
    Schedulers,
    /// The cost of probing, and the time from a verdict to a changed table
    Health,
    /// The time until a published config is in force on three balancers
    Publish,
    /// The time to refuse files that are too large, too deep, or full of aliases
    Refusals,
}

#[derive(Clone, clap::Args)]
pub struct Options {
    /// What to measure. The default is everything
    sections: Vec<Section>,
    /// Another loaded XDP program to measure alongside: a pinned path or a program id. It must serve
    /// TCP and UDP port 80 on 198.51.100.1 and `2001:db8:f::1`, and on the 99 addresses after each
    #[arg(long, value_name = "NAME=PROGRAM")]
    against: Vec<String>,
    /// Draw the workloads of ipip beside the first peer, as SVG
    #[arg(long, value_name = "FILE", requires = "against")]
    chart: Option<std::path::PathBuf>,
    /// Only these modes
    #[arg(long, value_parser = crate::demo::mode, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// The numbers of flows
    #[arg(long, value_delimiter = ',', default_value = "1000,100000,1000000", value_parser = clap::value_parser!(u32).range(1..=2_000_000))]
    flows: Vec<u32>,
    /// Each figure is the median of this many rounds
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..=99))]
    rounds: u32,
    /// Packets in a round
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1000..=4_000_000))]
    packets: u32,
}

pub fn run(options: &Options) -> Result<()> {
    let peers: Vec<_> = options
        .against
        .iter()
        .map(|it| traffic::Peer::open(it).with_context(|| format!("--against {it}")))
        .collect::<Result<_>>()?;
    for section in Section::value_variants()
        .iter()
        .filter(|it| options.sections.is_empty() || options.sections.contains(it))
    {
        match section {
            Section::Modes => modes::run(options, &peers)?,
            Section::Workloads => workloads::run(options, &peers)?,
            Section::Through => through::run()?,
            Section::Sync => sync::run()?,
            Section::Memory => memory::run()?,
            Section::Table => table::run(),
            Section::Schedulers => choices::run(options).and_then(|()| requests::run())?,
            Section::Health => health::run()?,
            Section::Publish => publish::run()?,
            Section::Refusals => refusals::run()?,
            Section::Control => control::run()?,
        }
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of five rounds.
fn milliseconds(mut work: impl FnMut(u32)) -> String {
    let time = |round| {
        let began = std::time::Instant::now();
        work(round);
        began.elapsed().as_secs_f64() * 1e3
    };
    format!("{:.0}", median((0..5).map(time).collect()))
}

/// Runs a command of Weir's as a script would, without keeping what it prints.
fn discard(weir: &Weir, words: &str) {
    output(weir.command(words).stdout(Stdio::null()));
}

/// Prints a Markdown table whose first `labels` columns are text.
fn print(title: &str, header: &[String], labels: usize, rows: Vec<Vec<String>>) {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table
        .column_iter_mut()
        .skip(labels)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    println!("\n{title}\n\n{table}");
}

fn strings<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).to_vec()
}
