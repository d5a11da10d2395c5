//! `weir generate`: the files that editors, shells and `man` read.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::{Command, CommandFactory, Subcommand};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};

use super::{Arguments, print};
use crate::config;

const DESCRIPTION: &str = "Weir spreads the TCP and UDP flows that come to a VIP over a service's \
    backends, in the kernel. One YAML file describes the services. `weir run` loads it, checks the \
    backends' health and takes the other commands through its control socket. Forwarding goes on \
    while the daemon is stopped, until `weir detach`.";

const FILES: [(&str, &str); 3] = [
    ("/etc/weir/weir.yaml", "The config. `weir generate schema` describes every key."),
    ("/run/weir", "The daemon's lock and control socket."),
    ("/sys/fs/bpf/weir", "The pinned programs and flows, which outlive the daemon."),
];
const STATUSES: [(&str, &str); 3] =
    [("0", "Success."), ("1", "Failure."), ("2", "Bad usage, or a bad config.")];

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    what: What,
}

#[derive(Subcommand)]
enum What {
    /// Print the config's JSON Schema, for editors
    Schema,
    /// Print the script that completes weir's commands and options in a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the man page, in roff
    Man,
}

pub fn run(options: &Options) -> Result<()> {
    let text = match options.what {
        What::Schema => config::schema(),
        What::Completions { shell } => {
            // The library panics if it cannot write, as when a pipe is closed.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "weir", &mut script);
            String::from_utf8(script)?
        }
        What::Man => man()?,
    };
    print(text.trim_end())
}

/// One page for all commands, where the library would write one for each.
fn man() -> Result<String> {
    let weir = Arguments::command().disable_help_subcommand(true);
    let top = Man::new(weir.clone().long_about(DESCRIPTION).subcommand_value_name("command"));
    let mut page = Vec::new();
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_description_section(&mut page)?;
    top.render_options_section(&mut page)?;

    let mut page = String::from_utf8(page)? + ".SH COMMANDS\n";
    for command in weir.get_subcommands() {
        describe(command, "weir", &mut page)?;
    }
    let options = weir.get_subcommands().chain([&weir]).flat_map(Command::get_arguments);
    let mut variables: BTreeMap<_, _> = options
        .filter_map(|it| {
            Some((it.get_env()?.to_str()?, format!("The same as --{}.", it.get_long()?)))
        })
        .collect();
    variables.insert("RUST_LOG", "How much to log: error, warn, info or debug.".to_owned());
    page.extend([
        section("FILES", FILES),
        section("ENVIRONMENT", variables),
        section("EXIT STATUS", STATUSES),
    ]);
    Ok(page)
}

fn section<'a>(
    heading: &str,
    entries: impl IntoIterator<Item = (&'a str, impl Into<String>)>,
) -> String {
    let mut roff = Roff::new();
    roff.control("SH", [heading]);
    for (term, meaning) in entries {
        roff.control("TP", []).text([bold(term)]).text([roman(meaning)]);
    }
    roff.to_roff()
}

fn describe(command: &Command, parent: &str, page: &mut String) -> Result<()> {
    let name = format!("{parent} {}", command.get_name());
    if command.has_subcommands() {
        return command.get_subcommands().try_for_each(|inner| describe(inner, &name, page));
    }
    let mut command = command.clone().bin_name(name).disable_help_flag(true);
    let usage = command.render_usage().to_string();
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string);
    *page += &Roff::new()
        .control("SS", [usage.trim_start_matches("Usage: ")])
        .text([roman(about.unwrap_or_default())])
        .to_roff();

    let mut options = Vec::new();
    Man::new(command).render_options_section(&mut options)?;
    let options = String::from_utf8(options)?;
    page.extend(options.split_inclusive('\n').filter(|line| !line.starts_with(".SH")));
    Ok(())
}
