//! Weir's daemon and command line.
//!
//! ```text
//! config ──────────┐
//! health, commands ├─► ledger ─► plan ─► kernel ─► XDP program
//! network ─────────┘
//! ```

mod adaptive;
mod agent;
mod announce;
pub mod cli;
mod clock;
pub mod config;
mod control;
mod daemon;
mod dns;
mod doctor;
mod etcd;
mod health;
mod import;
mod inspect;
pub mod kernel;
mod ledger;
mod metrics;
mod network;
mod plan;
mod simulate;
mod state_dir;
mod subset;
mod sync;
pub mod table;
mod task;
mod tls;
mod top;
