//! What Weir needs of the host.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use lb_common::settings::NAT_PORTS;

use super::pins::Pins;

const OLDEST_KERNEL: (u32, u32) = (6, 1);

pub fn check_kernel() -> Result<()> {
    check_release(&nix::sys::utsname::uname()?.release().to_string_lossy())
}

fn check_release(release: &str) -> Result<()> {
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let (major, minor) = OLDEST_KERNEL;
    ensure!(
        version >= OLDEST_KERNEL,
        "Weir needs Linux {major}.{minor} or later, and this is {release}"
    );
    Ok(())
}

pub fn check_privileges() -> Result<()> {
    const SYS_ADMIN: u64 = 1 << 21;
    // Any one bit of a mask will do. Without CAP_PERFMON, the verifier allows less.
    const NEEDED: [(u64, &str); 3] = [
        (1 << 12, "CAP_NET_ADMIN"),
        (1 << 39 | SYS_ADMIN, "CAP_BPF"),
        (1 << 38 | SYS_ADMIN, "CAP_PERFMON"),
    ];
    let status =
        fs::read_to_string("/proc/self/status").context("cannot read /proc/self/status")?;
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let missing: Vec<_> = NEEDED
        .iter()
        .filter(|(bits, _)| mask.unwrap_or(0) & bits == 0)
        .map(|(_, name)| *name)
        .collect();
    ensure!(
        missing.is_empty(),
        "this needs root, as it lacks {}; run it with sudo",
        missing.join(", ")
    );
    Ok(())
}

const LOCAL_PORTS: &str = "/proc/sys/net/ipv4/ip_local_port_range";
const RESERVED_PORTS: &str = "/proc/sys/net/ipv4/ip_local_reserved_ports";
/// The pin that holds the reservations as they were before ours.
const FORMER: &str = "reserved-ports";

/// Keeps the host from giving its own connections the source ports of `full-nat`.
pub fn reserve_nat_ports(pins: &Pins) -> Result<()> {
    let read = |path| fs::read_to_string(path).with_context(|| format!("cannot read {path}"));
    let range: Vec<u16> =
        read(LOCAL_PORTS)?.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let [low, high] = range[..] else { bail!("cannot make sense of {LOCAL_PORTS}") };
    let reserved = read(RESERVED_PORTS)?.trim().to_owned();
    let covers = |span: &str| {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        first.parse().is_ok_and(|first: u16| first <= low.max(NAT_PORTS.start))
            && last.parse().is_ok_and(|last: u16| last >= NAT_PORTS.end - 1)
    };
    if low >= NAT_PORTS.end || reserved.split(',').any(covers) {
        return Ok(());
    }
    let ours = format!("{}-{}", NAT_PORTS.start, NAT_PORTS.end - 1);
    ensure!(
        high >= NAT_PORTS.end + 1024,
        "full-nat uses the ports {ours}, which would leave the host's own connections too few; \
         run: sysctl -w net.ipv4.ip_local_port_range='32768 60999'"
    );
    pins.save(FORMER, &reserved)?;
    let both = format!("{reserved},{ours}");
    fs::write(RESERVED_PORTS, both.trim_start_matches(','))
        .with_context(|| format!("cannot write {RESERVED_PORTS}"))?;
    log::info!("added {ours} to net.ipv4.ip_local_reserved_ports, for full-nat");
    Ok(())
}

pub fn release_nat_ports(pins: &Pins) -> Result<()> {
    if let Some(former) = pins.load::<String>(FORMER)? {
        fs::write(RESERVED_PORTS, former + "\n")
            .with_context(|| format!("cannot write {RESERVED_PORTS}"))?;
        pins.remove(FORMER)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_gets_a_plain_message() {
        let error = check_release("5.15.0-91-generic").unwrap_err();
        assert_eq!(
            error.to_string(),
            "Weir needs Linux 6.1 or later, and this is 5.15.0-91-generic"
        );
        assert!(check_release("6.0.19").is_err());
        assert!(
            ["6.1.0-18-amd64", "6.12.1", "7.0-rc1"]
                .iter()
                .all(|release| check_release(release).is_ok())
        );
    }
}
