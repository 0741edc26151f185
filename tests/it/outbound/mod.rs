//! Trace stores and models, against doubles.

mod client;
pub(crate) mod contract;
pub(crate) mod doubles;
mod explain;
mod gather;
mod models;
mod scene;
mod source_contracts;
mod sources;
