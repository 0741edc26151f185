//! Trace stores and models, against doubles.

mod client;
pub(crate) mod contract;
pub(crate) mod doubles;
mod explain;
mod fetch;
mod models;
mod network;
pub(crate) mod scene;
mod source_conformance;
mod source_contracts;
mod sources;
