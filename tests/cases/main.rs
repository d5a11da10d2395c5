//! Tests of the real program in the real kernel. They need root.

mod frames {
    //! Single frames, through `BPF_PROG_TEST_RUN`.
    mod access;
    mod flows;
    mod forwarding;
    mod host;
    mod odd;
    mod pressure;
}

mod network {
    //! Real sockets, in the lab.
    mod agents;
    mod changes;
    mod checks;
    mod health;
    mod neighbours;
    mod paths;
    mod restarts;
    mod schedulers;
    mod traffic;
}

mod cli;
mod endurance;
mod story;
mod table;
