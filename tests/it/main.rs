//! Every integration test, in one binary so that it links once.

mod analysis;
mod outbound;
mod privacy;
mod real_browser;
mod service;
mod setup;
