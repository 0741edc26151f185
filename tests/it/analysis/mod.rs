//! `analyze`, `calls` and the library, on trace files.

mod formats;
mod inference;
mod support;
