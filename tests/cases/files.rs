//! Configs as people save them.
