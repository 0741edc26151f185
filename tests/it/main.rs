//! The tests that need only the command and the library's public names. The rest are in `tests/internal`.

#![expect(clippy::unwrap_used, reason = "in a test's helper, a panic is the right way to fail")]

#[path = "../support/mod.rs"]
mod support;

mod analysis;
#[cfg(unix)]
mod gate;
