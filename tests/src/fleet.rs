//! Several balancers behind a router, with BIRD on each.
