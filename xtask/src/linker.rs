//! Where bpf-linker lives, and how cargo builds for BPF with it. The daemon's build script shares
//! this file.

use std::{env, path::PathBuf};

/// It must be the release for the LLVM of the toolchain in `rust-toolchain.toml`.
pub const VERSION: &str = "0.13.0";

pub const BPF_ARGUMENTS: [&str; 6] = [
    "--locked",
    "--package=lb-ebpf",
    "--features=bpf",
    "--profile=bpf",
    "--target=bpfel-unknown-none",
    "-Zbuild-std=core",
];

/// The folder that it is installed under, which all checkouts share.
pub fn root() -> PathBuf {
    let home = || env::home_dir().expect("there is a home directory").join(".cargo");
    env::var_os("CARGO_HOME")
        .map_or_else(home, PathBuf::from)
        .join(format!("weir/bpf-linker-{VERSION}"))
}

pub fn path() -> PathBuf {
    root().join("bin/bpf-linker")
}

pub fn bpf_environment() -> [(&'static str, String); 2] {
    let flags = [
        &format!("--cfg=bpf_target_arch=\"{}\"", env::consts::ARCH),
        &format!("-Clinker={}", path().display()),
        "-Clink-arg=--btf",
        // Otherwise even a few zeros are written by a call to a loop over bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order",
        // Compare-and-swap and 32-bit jumps.
        "-Ctarget-cpu=v3",
    ];
    // Stable Rust has no prebuilt `core` for BPF, and builds one only when told it may.
    [("RUSTC_BOOTSTRAP", "1".to_owned()), ("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))]
}
