//! The staged fetch of an incident's traces.

pub mod harness;
