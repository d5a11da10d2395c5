//! What the user may ask of the simulator.

use std::{ops::RangeInclusive, path::PathBuf};

use clap::{
    builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser},
    value_parser,
};
use lb_common::service::HashKey;

use crate::config::Limits;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "simulate-options")]
#[command(allow_negative_numbers = true)]
pub struct Options {
    /// Take the backends, their weights and the hash from a service in this config file
    #[arg(short, long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Which service, if the file has several
    #[arg(long, value_name = "NAME", requires = "config", conflicts_with = "backends")]
    pub(super) service: Option<String>,
    /// Without a config file, this many backends of equal weight
    #[arg(long, value_name = "N", default_value_t = 16, conflicts_with = "config")]
    #[arg(value_parser = RangedU64ValueParser::<u16>::new().range(1..=Limits::BACKENDS_IN_SERVICE as u64))]
    pub(super) backends: u16,
    /// The share of the pool's capacity that is asked for, from 0.01 to 0.99
    #[arg(long, value_name = "SHARE", default_value_t = 0.8, value_parser = within(0.01..=0.99))]
    pub(super) load: f64,
    /// The backends' speeds, such as 1,1,1,0.5, repeated over the pool [default: as their weights]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = within(0.01..=100.0))]
    pub(super) speeds: Vec<f64>,
    /// What is hashed [default: the service's own, or flow]
    #[arg(long, value_name = "KEY", value_parser = hash_key())]
    pub(super) hash: Option<HashKey>,
    /// With source-ip, how many clients there are [default: 10000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub(super) clients: Option<u32>,
    /// With source-ip, the k-th client connects in proportion to 1/k^EXPONENT [default: 1]
    #[arg(long, value_name = "EXPONENT", value_parser = within(0.0..=4.0))]
    pub(super) zipf: Option<f64>,
    /// How many balancers share the traffic. Each counts only its own connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=128))]
    pub(super) balancers: u8,
    /// Refresh the balancers' counts only this often, in mean service times
    #[arg(long, value_name = "TIMES", default_value_t = 0.0, value_parser = within(0.0..=1000.0))]
    pub(super) stale: f64,
    /// Let the two choices fall on one backend, as textbook models do and Weir does not
    #[arg(long)]
    pub(super) independent: bool,
    /// How many requests each scheduler gets
    #[arg(long, value_name = "N", default_value_t = 500_000)]
    #[arg(value_parser = value_parser!(u32).range(1000..=50_000_000))]
    pub(super) requests: u32,
    /// The same seed gives the same figures
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(super) seed: u64,
    /// Compare the subsetting rules instead
    #[arg(long, conflicts_with_all = [
        "config", "service", "backends", "load", "speeds", "hash", "clients", "zipf", "balancers",
        "stale", "independent", "requests",
    ])]
    pub(super) subsets: bool,
    /// With --subsets, how many backends each frontend gets
    #[arg(long, value_name = "K", default_value_t = 20, requires = "subsets")]
    #[arg(value_parser = value_parser!(u8).range(1..=128))]
    pub(super) subset_size: u8,
    /// Print JSON instead of a table
    #[arg(long)]
    pub(super) json: bool,
    /// Also draw a chart in FILE
    #[arg(long, value_name = "FILE")]
    pub(super) svg: Option<PathBuf>,
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number
            .ok_or_else(|| format!("it must be a number from {} to {}", range.start(), range.end()))
    }
}

fn hash_key() -> impl TypedValueParser<Value = HashKey> {
    PossibleValuesParser::new(["flow", "source-ip"])
        .map(|name| if name == "flow" { HashKey::Flow } else { HashKey::SourceIp })
}
