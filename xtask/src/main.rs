//! The project's chores. Each installs what it needs, builds as the user, and takes root only to run.

mod linker;
mod notices;
mod package;
mod setup;

use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Balance real requests in a lab. With `-- ARGS`, run `weir ARGS` instead
    #[command(disable_help_flag = true)]
    Run(Rest),
    /// Run the lints and all tests, or only the tests whose names match
    Test(Rest),
    /// Run rustfmt and clippy on all code
    Lint,
    /// Measure speed and memory
    #[command(disable_help_flag = true)]
    Bench(Rest),
    /// Hold connections through a long series of reloads, crashes and upgrades
    #[command(disable_help_flag = true)]
    Soak(Rest),
    /// Connect during a SYN flood
    #[command(disable_help_flag = true)]
    Flood(Rest),
    /// Run mutated frames through the program
    #[command(disable_help_flag = true)]
    Fuzz(Rest),
    /// Make a .deb and a tarball
    Package(package::Options),
    /// Install the last commit with `cargo install --git` in an empty cargo home, and test that binary
    TestInstall,
    /// Install what building needs, and nothing more
    Setup,
}

#[derive(clap::Args)]
struct Rest {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(workspace());
    match Task::parse() {
        Task::Setup => Ok(linker::prepare()?),
        Task::Package(options) => package::make(&shell, options),
        Task::TestInstall => test_install(&shell),
        Task::Lint => lint(&shell),
        Task::Test(filters) => test(&shell, &filters.arguments),
        // clap has swallowed the `--`.
        Task::Run(rest) if std::env::args_os().nth(2).is_some_and(|it| it == "--") => {
            weir(&shell, &rest.arguments)
        }
        Task::Run(rest) if rest.arguments.iter().any(|it| it == "--fleet") => {
            lab(&shell, setup::FLEET, &rest)
        }
        Task::Bench(rest) => lab(&shell, setup::BENCH, &rest),
        Task::Run(rest) | Task::Soak(rest) | Task::Flood(rest) | Task::Fuzz(rest) => {
            lab(&shell, &[], &rest)
        }
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Where cargo builds, wherever it has been told to.
fn target_folder() -> Result<PathBuf> {
    Ok(std::env::current_exe()?
        .ancestors()
        .nth(2)
        .context("xtask is in a target folder")?
        .to_owned())
}

/// Returns the folder with the binaries.
fn build(shell: &Shell, more: &[&str]) -> Result<PathBuf> {
    // The build script would do this too, but cargo hides what it says.
    linker::prepare()?;
    cmd!(shell, "cargo build --locked --release --workspace --bins {more...}").run()?;
    Ok(target_folder()?.join("release"))
}

/// Hands the task over to the lab's binary.
fn lab(shell: &Shell, needs: &[setup::Need], rest: &Rest) -> Result<()> {
    setup::programs(shell, &[setup::LAB, needs])?;
    let mut lab = setup::as_root(build(shell, &[])?.join("weir-lab"));
    Err(lab.args(std::env::args_os().nth(1)).args(&rest.arguments).exec())
        .context("cannot run the lab")
}

fn weir(shell: &Shell, arguments: &[OsString]) -> Result<()> {
    const WITHOUT_ROOT: [&str; 6] = ["check", "generate", "help", "import", "publish", "simulate"];
    const QUESTIONS: [&str; 4] = ["--help", "-h", "--version", "-V"];
    let binary = build(shell, &[])?.join("weir");
    // Further on, such a word may be the name of a service.
    let harmless = arguments.first().is_none_or(|first| WITHOUT_ROOT.iter().any(|it| first == it))
        || arguments.iter().any(|argument| QUESTIONS.iter().any(|it| argument == it));
    let mut weir = if harmless { Command::new(binary) } else { setup::as_root(binary) };
    Err(weir.args(arguments).exec()).context("cannot run weir")
}

fn lint(shell: &Shell) -> Result<()> {
    linker::prepare()?;
    setup::components(shell, &["clippy", "rustfmt"])?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --locked --release --workspace --all-targets -- --deny warnings")
        .run()?;
    let (bpf, target) = (linker::BPF_ARGUMENTS, target_folder()?.join("bpf-lint"));
    cmd!(shell, "cargo clippy {bpf...} --target-dir {target} -- --deny warnings")
        .envs(linker::bpf_environment())
        .run()?;
    Ok(())
}

fn test(shell: &Shell, filters: &[OsString]) -> Result<()> {
    let needs = [setup::LAB, setup::FLEET, setup::BENCH, setup::PACKAGE, setup::TESTS];
    setup::programs(shell, &needs)?;
    let kernel = setup::old_kernel(shell, &target_folder()?)?;
    if filters.is_empty() {
        lint(shell)?;
    }
    // Built apart from the tests, the binaries would get other features, and everything be built twice.
    build(shell, &["--tests"])?;
    notices::prepare(shell)?;
    let runner = setup::sudo().map(|sudo| format!("--config=target.'cfg(unix)'.runner={sudo:?}"));
    let tests = cmd!(
        shell,
        "cargo test --locked --release --workspace --no-fail-fast {runner...} -- {filters...}"
    );
    Ok(tests.env("WEIR_TEST_KERNEL", kernel).run()?)
}

/// It builds everything afresh, which takes too long for `test`.
fn test_install(shell: &Shell) -> Result<()> {
    let folder = shell.create_temp_dir()?;
    let (root, home) = (folder.path(), shell.create_dir(folder.path().join("cargo"))?);
    // It may name a mirror of the registry.
    let config = linker::cargo_home().join("config.toml");
    if config.exists() {
        shell.copy_file(config, &home)?;
    }
    {
        let (_outside, checkout) = (shell.push_dir(root), workspace());
        cmd!(shell, "cargo install --locked --git file://{checkout} lb-userspace --root {root}")
            .env("CARGO_HOME", &home)
            .run()?;
    }
    // The binary must need nothing of its build.
    shell.remove_path(home)?;
    shell.set_var("WEIR_TEST_BINARY", root.join("bin/weir"));
    test(shell, &["install::packages::the_binary_alone_balances".into()])
}
