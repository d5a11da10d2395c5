//! HAProxy's agent-check protocol, by which a backend tells its balancers how it is doing.

mod gauge;
mod protocol;
mod server;

pub use protocol::{Advice, State, Weight};
pub use server::{Options, run};
