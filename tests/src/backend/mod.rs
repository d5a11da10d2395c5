//! The lab's backends: each a process in its own namespace.

mod serve;
mod unwrap;

use std::{
    fs,
    net::{IpAddr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Stdio,
};

pub use serve::{Options, serve};

use crate::{
    Setup, eventually,
    lab::Subnet,
    namespace::Namespace,
    process::{Process, built},
};

/// TCP speaks HTTP, or echoes after a line `ECHO`. UDP echoes.
pub const PORT: u16 = 80;
/// The same services again, for ranges and changes of port.
pub const OTHER_PORT: u16 = 8080;
pub const HEALTH_PORT: u16 = 8081;

pub struct Server {
    /// A, B, C and so on.
    pub name: String,
    pub address: IpAddr,
    pub namespace: Namespace,
    pub process: Option<Process>,
    setup: Setup,
    /// The health check fails while this file exists.
    pub sick_note: PathBuf,
}

impl Server {
    pub(crate) fn start(namespace: Namespace, index: u8, setup: Setup, folder: &Path) -> Self {
        let name = char::from(b'A' + index).to_string();
        let address = Subnet::BACKENDS.host(setup.backend_family, 11 + index);
        let mut server = Self {
            sick_note: folder.join(format!("{name}.sick")),
            name,
            address,
            namespace,
            process: None,
            setup,
        };
        server.restart();
        server
    }

    pub fn restart(&mut self) {
        self.stop();
        let mut command = self.namespace.command(built("weir-lab"));
        command.args(["backend", &self.name]).arg(&self.sick_note).stdout(Stdio::null());
        if self.setup.is_tunnel() && !self.setup.kernel_tunnels {
            command.arg("--unwrap");
        }
        self.process = Some(Process::spawn(&mut command));
        let health = SocketAddr::new(self.address, HEALTH_PORT);
        eventually("the backend listens", || {
            assert!(
                !self.process.as_mut().is_some_and(Process::has_exited),
                "{command:?} has exited"
            );
            self.namespace.enter(|| TcpStream::connect(health)).is_ok()
        });
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Makes every HTTP answer take this long.
    pub fn set_delay(&self, milliseconds: u32) {
        fs::write(self.sick_note.with_extension("delay"), milliseconds.to_string())
            .expect("the temporary folder has room");
    }

    pub fn set_sick(&self, sick: bool) {
        if sick {
            fs::write(&self.sick_note, "").expect("the temporary folder has room");
        } else {
            _ = fs::remove_file(&self.sick_note);
        }
    }
}

/// The byte at this position of a download. Its period fits no buffer's size.
pub const fn pattern(position: usize) -> u8 {
    (position % 251) as u8
}
