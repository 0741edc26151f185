//! Trace stores and models, against doubles.

mod built_in;
mod busy_tempo;
mod client;
pub(crate) mod contract;
pub(crate) mod doubles;
mod explain;
mod fetch;
mod models;
mod network;
mod never_clean;
pub(crate) mod scene;
mod shop;
mod source_conformance;
mod source_contracts;
mod sources;
