//! Weir alone, for running single frames through its real program. Nothing is transmitted.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use aya::{
    TestRun, TestRunOptions,
    programs::{Xdp, loaded_programs},
};
use aya_obj::programs::XdpAttachType;
use serde_json::{Value, json};

use crate::{Family, Mode, Weir, frames::Mac, lab::Subnet, namespace::Namespace};

pub const BALANCER_MAC: Mac = [2, 0, 0, 0, 0, 2];
pub const ROUTER_MAC: Mac = [2, 0, 0, 0, 0, 1];

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Fate {
    Aborted,
    Dropped,
    Passed(Vec<u8>),
    Sent(Vec<u8>),
}

impl Fate {
    #[track_caller]
    pub fn sent(self) -> Vec<u8> {
        match self {
            Self::Sent(frame) => frame,
            other => panic!("the frame was not sent: {other:?}"),
        }
    }
}

/// The program with this id, opened from outside.
pub fn program(id: u32) -> Option<Xdp> {
    let info = loaded_programs().flatten().find(|program| program.id() == id)?;
    Xdp::from_program_info(info, "subject".into(), XdpAttachType::Interface).ok()
}

/// The program that is attached to an interface, and the interface's index.
pub fn attached(namespace: &Namespace, interface: &str) -> (Xdp, u32) {
    let link = namespace.link(interface);
    let id = link["xdp"]["prog"]["id"].as_u64().expect("a program is attached");
    (
        program(id as u32).expect("the program can be opened"),
        link["ifindex"].as_u64().expect("an index") as u32,
    )
}

/// Runs a program as if a frame had come in on an interface of the current namespace.
pub fn test_run(program: &Xdp, ifindex: u32, frame: &[u8], repeat: u32) -> Fate {
    let context = [0, frame.len() as u32, 0, ifindex, 0, 0];
    let mut output = vec![0; frame.len() + 256];
    let options = TestRunOptions {
        data_in: Some(frame),
        data_out: Some(&mut output),
        ctx_in: Some(bytemuck::cast_slice(&context)),
        repeat,
        ..TestRunOptions::default()
    };
    let result = program.test_run(options).expect("the kernel runs the frame");
    output.truncate(result.data_size_out as usize);
    match result.return_value {
        1 => Fate::Dropped,
        2 => Fate::Passed(output),
        3 | 4 => Fate::Sent(output),
        _ => Fate::Aborted,
    }
}

pub struct Rig {
    pub weir: Weir,
    program: (Xdp, u32),
}

impl Rig {
    /// The backends have the hosts from 11 on, and a MAC address that ends the same way.
    pub fn backend(family: Family, index: u8) -> IpAddr {
        Subnet::BACKENDS.host(family, 11 + index)
    }

    pub fn backend_mac(index: u8) -> Mac {
        [2, 0, 0, 0, 0, 11 + index]
    }

    pub fn vip(family: Family) -> SocketAddr {
        SocketAddr::new(Subnet::VIPS.host(family, 1), 80)
    }

    pub fn client(family: Family, port: u16) -> SocketAddr {
        SocketAddr::new(Subnet::CLIENTS.host(family, 7), port)
    }

    /// The balancer's own address.
    pub fn host(family: Family) -> IpAddr {
        Subnet::BACKENDS.host(family, 2)
    }

    /// A TCP service `web` and a UDP service `echo` with three backends, and no health checks.
    pub fn config(mode: Mode, family: Family, backend_family: Family) -> Value {
        let backends = [0, 1, 2].map(|index| Self::backend(backend_family, index));
        let service = |name, protocol| json!({"name": name, "vip": Self::vip(family).ip(), "port": 80, "protocol": protocol, "mode": mode, "health": "none", "backends": backends});
        json!({"interfaces": ["eth0"], "limits": {"flows": 20_000}, "services": [service("web", "tcp"), service("echo", "udp")]})
    }

    pub fn new(mode: Mode, family: Family) -> Self {
        eprintln!("Rig: {mode:?} {family:?}");
        Self::with(Self::config(mode, family, family))
    }

    pub fn with(config: Value) -> Self {
        Self::prepared(config, "")
    }

    /// `script` holds more `ip` commands, which run before Weir starts.
    pub fn prepared(config: Value, script: &str) -> Self {
        let namespace = Namespace::new();
        let mac = |mac: Mac| mac.map(|octet| format!("{octet:02x}")).join(":");
        let mut lines = vec![
            format!(
                "link add eth0 address {} type veth peer name cable\nlink set cable up",
                mac(BALANCER_MAC)
            ),
            Subnet::BACKENDS.assign(2, "eth0"),
        ];
        for family in Family::ALL {
            let router = Subnet::BACKENDS.host(family, 1);
            let neighbours = (0..200)
                .map(|index| (Self::backend(family, index), Self::backend_mac(index)))
                .chain([(router, ROUTER_MAC)]);
            lines.extend(
                neighbours.map(|(address, it)| {
                    format!("neigh add {address} lladdr {} dev eth0", mac(it))
                }),
            );
            lines.push(format!("route add default via {router}"));
        }
        namespace.ip(&(lines.join("\n") + "\n" + script));
        let mut weir = Weir::new(Arc::new(namespace), config);
        weir.start();
        Self { program: attached(&weir.namespace, "eth0"), weir }
    }

    /// Changes the config, reloads, and goes on with whichever program then runs.
    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        self.weir.edit(change);
        self.reopen();
    }

    pub fn reopen(&mut self) {
        self.program = attached(&self.weir.namespace, "eth0");
    }

    pub fn program(&self) -> &Xdp {
        &self.program.0
    }

    pub fn ifindex(&self) -> u32 {
        self.program.1
    }

    pub fn run(&self, frame: &[u8]) -> Fate {
        self.weir.namespace.enter(|| self.run_inside(frame))
    }

    /// For a thread that has entered the rig's namespace.
    pub fn run_inside(&self, frame: &[u8]) -> Fate {
        test_run(&self.program.0, self.program.1, frame, 1)
    }

    #[track_caller]
    pub fn assert_passes(&self, frame: &[u8]) {
        assert_eq!(self.run(frame), Fate::Passed(frame.to_vec()));
    }

    /// Runs a frame that must be counted as dropped for this reason. It may be answered.
    #[track_caller]
    pub fn refuse(&self, frame: &[u8], reason: &str) -> Fate {
        let before = self.weir.drops(reason);
        let fate = self.run(frame);
        assert_eq!(
            self.weir.drops(reason),
            before + 1,
            "not counted as {reason}: {fate:?} {}",
            self.weir.status()["drops"]
        );
        fate
    }
}
