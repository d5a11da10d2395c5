//! Sharing services through etcd.
//!
//! `publish` stores them. In the daemon, `watcher` learns what is stored, and `follower` decides
//! what is in force. Both speak through `gateway`.

mod cluster;
mod follower;
mod gateway;
mod kept;
mod publish;
mod status;
mod watcher;

pub use cluster::Follow;
pub use follower::Follower;
pub use publish::{Publish, publish};
pub use status::{Progress, Status};

/// A value that the key has had.
#[derive(Debug, Eq, PartialEq)]
struct Revision {
    /// etcd's `mod_revision`.
    number: u64,
    value: Vec<u8>,
}
