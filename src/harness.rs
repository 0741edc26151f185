//! The service's parts, for the integration tests. Not part of the public API.

pub use crate::gather::harness::*;
