//! Weir's daemon and command line.
//!
//! ```text
//! config ──────────┐
//! health, commands ├─► ledger ─► plan ─► kernel ─► XDP program
//! network ─────────┘
//! ```

mod adaptive;
mod agent;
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
mod simulate;
mod state_dir;
mod subset;
pub mod table;
