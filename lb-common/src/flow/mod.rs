//! The flow table: which backend each connection has.
//!
//! A flow's hash names a bucket of four slots within a region of 64. Nearly every flow lies in its
//! bucket, so finding it costs one cache miss. The rest lie elsewhere in the region, which has a
//! line of one-byte tags to find them by. The tags are also how a SYN learns cheaply that it is new.
//!
//! There are no locks, so the daemon may be killed at any point while it uses the table. A slot
//! changes hands by compare-and-swap on its [`Meta`], and readers check that word again.

mod admit;
mod geometry;
mod record;
mod replies;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod walk;

pub use admit::{Refusal, Reservation};
pub use geometry::{Geometry, Kind, Needs, Part};
pub use record::{Flow, Key, Meta, Peers, Place, Translation};
pub use state::{LEASE, Segment, State};
pub use table::Table;
