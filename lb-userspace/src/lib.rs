//! Weir's daemon and command line.
//!
//! ```text
//! config ──────────┐
//! health, commands ├─► ledger ─► plan ─► kernel ─► XDP program
//! network ─────────┘
//! ```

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
mod state_dir;
pub mod table;
