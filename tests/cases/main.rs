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
    mod announce;
    mod api;
    mod changes;
    mod checks;
    mod debugging;
    mod dns;
    mod doctor;
    mod etcd;
    mod health;
    mod layer7;
    mod metrics;
    mod neighbours;
    mod paths;
    mod restarts;
    mod schedulers;
    mod sync;
    mod top;
    mod traffic;
}

mod cli;
mod endurance;
mod files;
mod import;
mod install;
mod manual;
mod story;
mod table;
