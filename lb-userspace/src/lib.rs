//! Weir's daemon and command line.
//!
//! ```text
//! config ──────────┐
//! health, commands ├─► ledger ─► plan ─► kernel ─► XDP program
//! network ─────────┘
//! ```

pub mod adaptive;
pub mod agent;
pub mod cli;
mod clock;
pub mod config;
mod control;
mod daemon;
mod health;
pub mod kernel;
mod ledger;
mod network;
mod plan;
pub mod simulate;
mod state_dir;
pub mod subset;
pub mod table;
