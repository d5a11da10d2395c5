//! How long probes take.

#[derive(Clone, Default)]
pub struct Timings;
