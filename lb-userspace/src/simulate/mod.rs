//! `weir simulate`: compares the schedulers, or the subsetting rules, without a network.

mod balancer;
mod chart;
mod options;
mod queues;
mod scenario;
mod schedulers;
mod sheet;
mod subsets;
#[cfg(test)]
mod tests;

use std::fs;

use anyhow::{Context, Result};
pub use options::Options;
use scenario::Scenario;

/// The text to print.
pub fn run(options: &Options) -> Result<String> {
    let (sheet, json) = if options.subsets {
        let report = subsets::compare(options.subset_size.into(), options.seed);
        (report.sheet(), serde_json::to_string_pretty(&report)?)
    } else {
        let report = schedulers::compare(Scenario::new(options)?);
        (report.sheet(), serde_json::to_string_pretty(&report)?)
    };
    if let Some(path) = &options.svg {
        fs::write(path, chart::draw(&sheet))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(if options.json { json } else { sheet.text() })
}
