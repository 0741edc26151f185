//! Redaction, retention and storms, on the whole service.

mod billing;
mod commands;
mod redaction;
mod retention;
mod storms;
