//! A network in namespaces, with Weir in it, and the means to send it traffic.
//!
//! Nothing here has a route out of the lab. A step that cannot be taken panics with the reason, so
//! that a test reads as its story alone.

pub mod backend;
pub mod client;
pub mod driver;
pub mod etcd;
pub mod fleet;
pub mod flood;
pub mod frames;
pub mod fuzz;
pub mod guest;
pub mod lab;
pub mod maglev;
pub mod namespace;
pub mod process;
pub mod rig;
pub mod soak;
pub mod wait;
pub mod weir;

pub use lab::{Lab, Setup};
pub use lb_common::{backend::Mode, net::Family};
pub use serde_json::{Value, json};
pub use wait::{eventually, within};
pub use weir::Weir;
