//! Millions of made-up packets a second, through any loaded XDP program.
//!
//! A BPF program writes each packet and jumps into the subject, under `BPF_PROG_TEST_RUN`, so
//! nothing is transmitted.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader,
    maps::ProgramArray,
    programs::{ProgramFd, Xdp, XdpMode},
};
use lb_common::{
    driver::{Run, Step},
    net::{Port, Ports},
};
use lb_userspace::kernel::Mapped;

use crate::{
    frames::{ACK, Mac, Packet, Transport},
    rig::{Fate, test_run},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("DRIVER_OBJECT"));

/// The most steps that a script can have.
pub const LONGEST_SCRIPT: usize = 1 << 22;

/// A step between two socket addresses, which must differ from the template's only in their last four bytes.
pub fn step(from: SocketAddr, to: SocketAddr, flags: u8) -> Step {
    let tail = |address: SocketAddr| match address.ip() {
        IpAddr::V4(address) => address.to_bits().to_be(),
        IpAddr::V6(address) => (address.to_bits() as u32).to_be(),
    };
    Step {
        source: tail(from),
        destination: tail(to),
        ports: Ports::new(Port::new(from.port()), Port::new(to.port())),
        flags: flags.into(),
    }
}

/// What all of a script's packets have in common. Their checksums are not valid.
#[derive(Clone, Debug)]
pub struct Template {
    pub from: IpAddr,
    pub to: IpAddr,
    pub udp: bool,
    /// The length of the frame, or the least that holds the headers.
    pub length: usize,
    /// The MAC address and the index of the interface that they come in on.
    pub interface: (Mac, u32),
}

impl Template {
    fn frame(&self) -> Vec<u8> {
        let transport = if self.udp {
            Transport::Udp
        } else {
            Transport::Tcp { flags: ACK, sequence: 1, acknowledged: 1 }
        };
        let length = self.length.max(if self.from.is_ipv4() { 64 } else { 80 });
        let mut frame = Packet::new((self.from, 1).into(), (self.to, 1).into(), transport)
            .sized(length - 14)
            .frame();
        frame[..6].copy_from_slice(&self.interface.0);
        frame
    }
}

pub struct Driver {
    object: Ebpf,
    run: Mapped,
    script: Mapped,
    steps: usize,
    /// Added to every source address after each lap of the script, so that its flows are new.
    pub stride: u32,
    salt: u32,
}

/// What a run of packets came to.
pub struct Outcome {
    /// For each packet, with the driver's own share.
    pub nanoseconds: f64,
    pub last: Fate,
}

impl Driver {
    pub fn load() -> Result<Self> {
        let mut object = EbpfLoader::new()
            .btf(None)
            .map_max_entries("SCRIPT", LONGEST_SCRIPT as u32)
            .load(OBJECT)?;
        for (_, program) in object.programs_mut() {
            <&mut Xdp>::try_from(program)?.load()?;
        }
        let (run, script) =
            (Mapped::take(&mut object, "RUN")?, Mapped::take(&mut object, "SCRIPT")?);
        Ok(Self { object, run, script, steps: 0, stride: 0, salt: 0 })
    }

    pub fn set_script(&mut self, steps: &[Step]) {
        self.script.write(0, steps);
        (self.steps, self.stride, self.salt) = (steps.len(), 0, 0);
    }

    fn xdp(&self, name: &str) -> Result<&Xdp> {
        Ok(self.object.program(name).context("the driver lacks a program")?.try_into()?)
    }

    /// Points the driver that can jump to `subject` at it, and returns that driver's prefix.
    fn aim(&mut self, subject: &ProgramFd) -> Result<&'static str> {
        for kind in ["linear", "frags"] {
            let map = self
                .object
                .map_mut(&format!("{}_TARGET", kind.to_uppercase()))
                .context("the driver lacks a map")?;
            if ProgramArray::try_from(map)?.set(0, subject, 0).is_ok() {
                return Ok(kind);
            }
        }
        bail!("the kernel does not let the driver jump to that program")
    }

    /// Sends packets round the script. The thread must be in the interface's namespace.
    pub fn send(&mut self, subject: &Xdp, template: &Template, packets: u32) -> Result<Outcome> {
        let kind = self.aim(subject.fd()?)?;
        self.drive(kind, template, packets, false)
    }

    /// The same, into a program that does nothing, to learn the driver's own cost.
    pub fn idle(&mut self, subject: &Xdp, template: &Template, packets: u32) -> Result<Outcome> {
        let kind = self.aim(subject.fd()?)?;
        self.aim(&self.xdp(&format!("{kind}_floor"))?.fd()?.try_clone()?)?;
        self.drive(kind, template, packets, false)
    }

    /// Sends each step once, and returns the addresses and ports that the subject gave it.
    pub fn record(
        &mut self,
        subject: &Xdp,
        template: &Template,
        steps: &[Step],
    ) -> Result<Vec<Step>> {
        // A packet's result is seen when the next is written, so the last goes twice.
        self.set_script(&[steps, &steps[steps.len() - 1..]].concat());
        let kind = self.aim(subject.fd()?)?;
        self.drive(kind, template, steps.len() as u32 + 1, true)?;
        Ok((0..steps.len()).map(|index| read(&self.script, index)).collect())
    }

    /// Drops all that comes in on an interface of this thread's namespace, as long as the driver lasts.
    pub fn sink(&mut self, interface: &str) -> Result<()> {
        let sink: &mut Xdp =
            self.object.program_mut("sink").context("the driver lacks a sink")?.try_into()?;
        sink.attach(interface, XdpMode::Driver)?;
        Ok(())
    }

    fn drive(
        &mut self,
        kind: &str,
        template: &Template,
        packets: u32,
        record: bool,
    ) -> Result<Outcome> {
        let frame = template.frame();
        let mut run = Run {
            length: frame.len() as u32,
            packets,
            steps: self.steps as u32,
            salt: self.salt,
            stride: self.stride,
            record: record.into(),
            ipv6: template.from.is_ipv6().into(),
            udp: template.udp.into(),
            ..Run::default()
        };
        let headers = frame.len().min(78);
        bytemuck::bytes_of_mut(&mut run.template)[2..][..headers]
            .copy_from_slice(&frame[..headers]);
        self.run.write(0, &[run]);
        let last =
            test_run(self.xdp(&format!("{kind}_driver"))?, template.interface.1, &frame, packets);
        let run: Run = read(&self.run, 0);
        self.salt = run.salt.wrapping_add(self.stride);
        Ok(Outcome {
            nanoseconds: (run.ended - run.began) as f64 / f64::from(packets.max(2) - 1),
            last,
        })
    }
}

fn read<T: bytemuck::Pod>(array: &Mapped, index: usize) -> T {
    let words: Vec<_> = array.element::<T>(index).iter().map(lb_common::word::Word::get).collect();
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words))
}
