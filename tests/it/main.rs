//! Every integration test, in one binary so that it links once.

mod analysis;
#[cfg(unix)]
mod gate;
mod outbound;
mod privacy;
mod real_browser;
mod service;
mod setup;
