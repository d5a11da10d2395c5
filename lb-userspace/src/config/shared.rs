//! A config in two parts: a host's own settings, and the services that a fleet shares.
