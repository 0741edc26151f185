//! `analyze`, `calls` and the library, on trace files.

mod command_line;
mod formats;
mod inference;
pub(crate) mod manual;
mod pinned;
mod repair;
mod rules;
mod secrets;
mod simulation;
pub(crate) mod support;
