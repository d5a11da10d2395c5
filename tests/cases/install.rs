//! Installing Weir, and running it as a service.

mod packages;
pub mod system;
mod unit;
