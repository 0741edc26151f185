//! The tests that need the crate's private parts, compiled together with its source and its unit tests.
//!
//! Many of them also run the command, which Cargo builds for a test target but not for a library's own tests.

#![expect(clippy::unwrap_used, reason = "in a test's helper, a panic is the right way to fail")]

#[path = "../../src/analysis/mod.rs"]
pub mod analysis;
#[path = "../../src/cli/mod.rs"]
pub mod cli;
#[path = "../../src/gate/mod.rs"]
mod gate;
#[path = "../../src/service/mod.rs"]
mod service;
#[path = "../../src/telemetry/mod.rs"]
mod telemetry;
#[path = "../../src/vendors/mod.rs"]
mod vendors;

#[path = "../support/mod.rs"]
mod support;

mod crossings;
mod outbound;
mod privacy;
mod real_browser;
mod serve;
mod setup;

// Only the library's root uses it otherwise.
pub use analysis::meaning::ManifestError;
