//! Trace stores and models, against doubles.

pub(crate) mod contract;
pub(crate) mod doubles;
