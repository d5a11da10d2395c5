//! Builds the BPF programs, so that `weir` carries them inside it.

use std::{env, path::PathBuf, process::Command};

#[path = "../xtask/src/linker.rs"]
mod linker;

fn main() {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..");
    for input in ["lb-ebpf", "lb-common", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    assert!(linker::path().exists(), "bpf-linker is missing; `cargo xtask setup` installs it");

    let target = PathBuf::from(variable("OUT_DIR"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .current_dir(workspace)
        .arg("build")
        .args(linker::BPF_ARGUMENTS)
        .envs(linker::bpf_environment());
    // What cargo sets for this script describes the host's build.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").arg("--target-dir").arg(&target);
    assert!(cargo.status().expect("cargo runs").success(), "the BPF programs did not build");

    let objects = target.join("bpfel-unknown-none/bpf");
    println!("cargo::rustc-env=BALANCER_OBJECT={}", objects.join("balancer").display());
    println!("cargo::metadata=DRIVER={}", objects.join("driver").display());
}
