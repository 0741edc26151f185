//! The whole service, from webhook to note.

mod access;
mod api;
pub(crate) mod app;
pub(crate) mod causes;
mod changes;
mod configuration;
mod contract;
mod detect;
pub(crate) mod doubles;
mod every_sender;
#[cfg(unix)]
mod files;
mod incidents;
mod intent;
mod lead;
mod metrics;
mod models;
pub(crate) mod otlp;
mod pages;
pub(crate) mod process;
mod real_faults;
mod review;
mod routing;
pub(crate) mod running;
pub(crate) mod senders;
mod service_limits;
mod sink_conformance;
mod sinks;
mod sources;
mod stalled_clients;
mod summaries;
mod sweeps;
mod tools;
mod upgrade;
mod webhooks;
