//! The .deb and the tarball. They hold the same files, one for `/usr` and one for `/usr/local`.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use xshell::{Shell, cmd};

use crate::{linker, notices, setup, target_folder, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What `weir generate` makes, and its place under `share`.
const GENERATED: [(&str, &str); 5] = [
    ("man", "man/man1/weir.1"),
    ("schema", "weir/weir.schema.json"),
    ("completions bash", "bash-completion/completions/weir"),
    ("completions fish", "fish/vendor_completions.d/weir.fish"),
    ("completions zsh", "zsh/site-functions/_weir"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Package this `weir` instead of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where to put the packages [default: target/package]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn make(shell: &Shell, Options { binary, output }: Options) -> Result<()> {
    setup::programs(shell, &[setup::PACKAGE])?;
    let binary = match binary {
        Some(binary) => path::absolute(binary)?,
        None => build(shell)?,
    };
    umask(Mode::from_bits_truncate(0o022));
    let output = output.unwrap_or(target_folder()?.join("package"));
    let output = shell.create_dir(path::absolute(output)?)?;

    let (stage, name) = (shell.create_temp_dir()?, format!("weir-{VERSION}"));
    let (stage, prefix) = (stage.path(), stage.path().join(&name));
    lay_out(shell, &binary, &prefix)?;
    let tarball = output.join(format!("{name}-{}-linux.tar.gz", env::consts::ARCH));
    cmd!(shell, "tar -czf {tarball} --sort=name --owner=root:0 --group=root:0 -C {stage} {name}")
        .quiet()
        .run()?;
    let deb = deb(shell, &prefix, &stage.join("deb"), &output)?;
    println!("{}\n{}", deb.display(), tarball.display());
    Ok(())
}

/// Builds a binary that names no folder of this machine. Its flags would spoil the usual target folder.
fn build(shell: &Shell) -> Result<PathBuf> {
    linker::prepare()?;
    let target = target_folder()?.join("package-build");
    let folders = [
        (workspace().to_owned(), "weir"),
        (target.clone(), "target"),
        (linker::cargo_home(), "cargo"),
        (linker::sysroot()?, "rust"),
    ];
    let flags =
        folders.map(|(path, name)| format!("--remap-path-prefix={}={name}", path.display()));
    cmd!(shell, "cargo build --locked --release --package lb-userspace --target-dir {target}")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .run()?;
    Ok(target.join("release/weir"))
}

fn lay_out(shell: &Shell, binary: &Path, prefix: &Path) -> Result<()> {
    let weir = shell.create_dir(prefix.join("bin"))?.join("weir");
    cmd!(shell, "strip -o {weir} {binary}").quiet().run()?;
    for (words, place) in GENERATED {
        let text = cmd!(shell, "{weir} generate").args(words.split(' ')).read()?;
        shell.write_file(prefix.join("share").join(place), text + "\n")?;
    }

    // The pages lie as they do in the repository, so that their links work.
    let doc = shell.create_dir(prefix.join("share/doc/weir"))?;
    cmd!(shell, "cp -r README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT docs config {doc}")
        .quiet()
        .run()?;
    shell.copy_file(notices::prepare(shell)?, &doc)?;
    cmd!(shell, "ln -s config {doc}/examples").quiet().run()?;
    let units = shell.create_dir(prefix.join("lib/systemd/system"))?;
    shell.copy_file("config/weir.service", units)?;
    Ok(cmd!(shell, "chmod -R u=rwX,go=rX {prefix}").quiet().run()?)
}

/// Moves `prefix` into `root`, and returns the package of that.
fn deb(shell: &Shell, prefix: &Path, root: &Path, output: &Path) -> Result<PathBuf> {
    let _inside = shell.push_dir(shell.create_dir(root)?);
    shell.create_dir("etc/weir")?;
    let scripts = workspace().join("xtask/debian");
    for step in [
        cmd!(shell, "mv {prefix} usr"),
        cmd!(shell, "mv usr/share/zsh/site-functions usr/share/zsh/vendor-completions"),
        cmd!(shell, "gzip -9n usr/share/man/man1/weir.1"),
        cmd!(shell, "install -Dt DEBIAN {scripts}/postinst {scripts}/prerm {scripts}/postrm"),
    ] {
        step.quiet().run()?;
    }
    let licence = shell.read_file("usr/share/doc/weir/LICENSE-MIT")?;
    shell.write_file(
        "usr/share/doc/weir/copyright",
        format!("Use Weir under /usr/share/common-licenses/Apache-2.0, or under the\n{licence}"),
    )?;
    let sums = cmd!(shell, "find usr -type f -exec md5sum").args(["{}", "+"]).read()?;
    shell.write_file("DEBIAN/md5sums", sums + "\n")?;

    let architecture = cmd!(shell, "dpkg --print-architecture").read()?;
    let glibc = needed_glibc(&cmd!(shell, "readelf --version-info usr/bin/weir").read()?)?;
    let size = cmd!(shell, "du --summarize --apparent-size -k usr").read()?;
    let size = size.split('\t').next().unwrap_or_default();
    shell.write_file(
        "DEBIAN/control",
        format!(
            "Package: weir
Version: {VERSION}
Architecture: {architecture}
Maintainer: The Weir authors
Installed-Size: {size}
Depends: libc6 (>= {glibc}), libgcc-s1
Section: net
Priority: optional
Description: layer-4 load balancer on XDP
 Weir forwards TCP and UDP by direct server return, NAT, full NAT, IPIP or GUE.
 Reloads, crashes and upgrades lose no connection. It needs Linux 6.1 or later.
"
        ),
    )?;
    let deb = output.join(format!("weir_{VERSION}_{architecture}.deb"));
    cmd!(shell, "dpkg-deb --root-owner-group -Zgzip -z6 --build . {deb}")
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok(deb)
}

/// The newest version of glibc that `readelf` names.
fn needed_glibc(versions: &str) -> Result<String> {
    let minors = versions
        .split("Name: GLIBC_2.")
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok());
    Ok(format!("2.{}", minors.max().context("the binary does not use glibc")?))
}
