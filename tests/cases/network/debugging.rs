//! `flows`, `explain` and `capture`.
