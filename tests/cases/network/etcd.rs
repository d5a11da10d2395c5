//! Shared config.
