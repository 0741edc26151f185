//! `analyze`, `calls` and the library, on trace files.

mod command_line;
mod formats;
mod inference;
mod manual;
mod rules;
mod simulation;
mod support;
