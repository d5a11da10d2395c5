//! HAProxy behind Weir.
