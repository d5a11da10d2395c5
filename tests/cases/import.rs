//! `weir import`.
