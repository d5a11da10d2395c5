//! Installing bpf-linker, and how cargo builds for BPF with it. The daemon's build script shares
//! this file, so it uses the standard library alone.

use std::{
    env, fs,
    io::{Error, Result},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

// The linker reads rustc's bitcode, so these three change with `rust-toolchain.toml`.
const VERSION: &str = "0.13.0";
const LLVM: &str = "22";
const RUST: &str = "1.95.0";

pub const BPF_ARGUMENTS: [&str; 6] = [
    "--locked",
    "--package=lb-ebpf",
    "--features=bpf",
    "--profile=bpf",
    "--target=bpfel-unknown-none",
    "-Zbuild-std=core",
];

pub fn cargo_home() -> PathBuf {
    let default = || env::home_dir().expect("there is a home directory").join(".cargo");
    env::var_os("CARGO_HOME").map_or_else(default, PathBuf::from)
}

/// The folder that it is installed under, which all checkouts share.
fn root() -> PathBuf {
    cargo_home().join(format!("weir/bpf-linker-{VERSION}"))
}

fn path() -> PathBuf {
    root().join("bin/bpf-linker")
}

pub fn bpf_environment() -> [(&'static str, String); 3] {
    let ours = [
        &format!("--cfg=bpf_target_arch=\"{}\"", env::consts::ARCH),
        &format!("-Clinker={}", path().display()),
        "-Clink-arg=--btf",
        // Otherwise even a few zeros are written by a call to a loop over bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order",
        // Compare-and-swap and 32-bit jumps.
        "-Ctarget-cpu=v3",
    ];
    let hosts = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let remaps = hosts.split('\x1f').filter(|flag| flag.starts_with("--remap-path-prefix="));
    [
        (
            "CARGO_ENCODED_RUSTFLAGS",
            ours.into_iter().chain(remaps).collect::<Vec<_>>().join("\x1f"),
        ),
        // The verifier accepts nothing less, whatever the user has made of the release profile.
        ("CARGO_PROFILE_BPF_OPT_LEVEL", "3".to_owned()),
        // Stable Rust has no prebuilt `core` for BPF, and builds one only when told it may.
        ("RUSTC_BOOTSTRAP", "1".to_owned()),
    ]
}

/// Cargo or rustc, of the toolchain that runs us.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(env::var_os(name.to_uppercase()).unwrap_or_else(|| name.into()));
    // Clippy sets this for the host's build.
    command.env_remove("RUSTC_WORKSPACE_WRAPPER");
    command
}

/// Returns what the command printed.
pub fn run(command: &mut Command) -> Result<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    match command.stderr(Stdio::inherit()).output() {
        Ok(output) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
        }
        Ok(_) => Err(Error::other(format!("`{line}` failed"))),
        Err(error) => Err(Error::other(format!("cannot run `{line}`: {error}"))),
    }
}

pub fn sysroot() -> Result<PathBuf> {
    run(tool("rustc").args(["--print", "sysroot"])).map(PathBuf::from)
}

/// Installs what is missing of what it takes to build for BPF: the source of `core`, and the linker.
pub fn prepare() -> Result<()> {
    let libraries = sysroot()?.join("lib");
    let llvm = find_llvm(&libraries)?;
    if !libraries.join("rustlib/src/rust/library/core").exists() {
        eprintln!("Installing the Rust component rust-src");
        run(Command::new("rustup").args(["component", "add", "rust-src"]))?;
    }
    // It stops working when the toolchain that it was built with is updated.
    let works = Command::new(path()).arg("--version").output().is_ok_and(|it| it.status.success());
    if works { Ok(()) } else { install(&llvm) }
}

fn find_llvm(libraries: &Path) -> Result<PathBuf> {
    let name = format!("libLLVM.so.{LLVM}.");
    let mut files = fs::read_dir(libraries)?.flatten();
    match files.find(|file| file.file_name().to_string_lossy().starts_with(&name)) {
        Some(file) => Ok(file.path()),
        None => Err(Error::other(format!(
            "Weir's XDP program is linked with rustc's own LLVM {LLVM}, and {} has none. \
             Use rustup's Rust {RUST}: run the same command as `cargo +{RUST} ...`",
            run(tool("rustc").arg("--version"))?
        ))),
    }
}

/// It is built against rustc's own LLVM, so the system needs none.
fn install(llvm: &Path) -> Result<()> {
    eprintln!("Installing bpf-linker {VERSION} in {}", root().display());
    let (prefix, build) = (root().join("llvm"), root().join("build"));
    _ = fs::remove_dir_all(&prefix);
    fs::create_dir_all(prefix.join("lib"))?;
    for name in ["libLLVM.so".as_ref(), llvm.file_name().expect("a file has a name")] {
        symlink(llvm, prefix.join("lib").join(name))?;
    }
    let mut cargo = tool("cargo");
    cargo.args(["install", &format!("bpf-linker@{VERSION}"), "--locked", "--force"]);
    cargo.args(["--no-default-features", &format!("--features=llvm-{LLVM}")]);
    // The cargo that runs a build script holds the lock on the user's own target folder.
    cargo.arg("--target-dir").arg(&build).arg("--root").arg(root());
    let outcome = run(cargo.env("LLVM_PREFIX", prefix));
    _ = fs::remove_dir_all(build);
    outcome.map(drop)
}
