//! Trace stores.
