//! HAProxy's agent-check protocol, by which a backend tells its balancers how it is doing.

mod gauge;
mod protocol;
mod server;

pub use protocol::{Advice, State, Weight};
pub use server::{Options, run};

/// Where an agent listens and is asked, by default.
pub const PORT: u16 = 9777;
