//! A real etcd in the lab.
