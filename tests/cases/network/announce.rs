//! Announcing VIPs.
