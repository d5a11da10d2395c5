//! Questions about the host that only `doctor` asks.
