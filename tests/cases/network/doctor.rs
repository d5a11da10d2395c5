//! `weir doctor`.
