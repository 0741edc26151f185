//! Finds the AI agent tool calls that raced, or wrote from stale state, in their traces.

pub mod cli;

mod clock;
mod config;
mod explain;
mod gather;
mod http;
mod pipeline;
mod sinks;
mod sources;
mod store;
mod telemetry;
mod web;
mod webhooks;

mod detect;
mod manifest;
pub mod report;
mod trace;

#[doc(hidden)]
pub mod harness;
