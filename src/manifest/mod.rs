//! Tool calls to accesses.
