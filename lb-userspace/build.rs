//! Builds the BPF programs, so that `weir` carries them inside it.

use std::{env, io, path::PathBuf};

#[path = "../xtask/src/linker.rs"]
mod linker;

fn main() {
    build().unwrap_or_else(|error| {
        eprintln!("Cannot build the BPF programs: {error}");
        std::process::exit(1);
    });
}

fn build() -> io::Result<()> {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..");
    for input in ["lb-ebpf", "lb-common", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    // Whoever runs `cargo install --git` has no checkout to run `cargo xtask setup` in.
    linker::prepare()?;

    let target = PathBuf::from(variable("OUT_DIR"));
    let mut cargo = linker::tool("cargo");
    cargo.arg("build").args(linker::BPF_ARGUMENTS).arg("--target-dir").arg(&target);
    linker::run(cargo.current_dir(workspace).envs(linker::bpf_environment()))?;

    let objects = target.join("bpfel-unknown-none/bpf");
    println!("cargo::rustc-env=BALANCER_OBJECT={}", objects.join("balancer").display());
    println!("cargo::metadata=DRIVER={}", objects.join("driver").display());
    Ok(())
}
