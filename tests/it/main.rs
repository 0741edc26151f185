//! Every integration test, in one binary so that it links once.

#![expect(clippy::unwrap_used, reason = "in a test's helper, a panic is the right way to fail")]

mod analysis;
#[cfg(unix)]
mod gate;
mod outbound;
mod privacy;
mod real_browser;
mod service;
mod setup;
