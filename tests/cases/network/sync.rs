//! Shared flows.
