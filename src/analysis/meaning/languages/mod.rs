//! Readers of the statements in a call's arguments, a folder a language.

pub(super) mod shell;
