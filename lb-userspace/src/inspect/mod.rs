//! Looking into the data plane: `flows`, `explain` and `capture`. None of them changes a flow.

pub mod capture;
pub mod explain;
pub mod flows;
mod selection;

pub use selection::Selection;
