mod command;
mod rules;
mod theory;

use clap::Parser;

use super::{Options, Scenario};

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    options: Options,
}

fn options(line: &str) -> Result<Options, clap::Error> {
    let words = ["simulate"].into_iter().chain(line.split_whitespace());
    Command::try_parse_from(words).map(|command| command.options)
}

fn scenario(line: &str) -> Scenario {
    Scenario::new(&options(line).unwrap()).unwrap()
}

#[track_caller]
fn assert_within_3_percent(measured: f64, expected: f64) {
    assert!((measured / expected - 1.0).abs() <= 0.03, "{measured} is not {expected}");
}
