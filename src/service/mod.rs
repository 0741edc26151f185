//! What `racemark serve` runs. An incident comes in at `web`, and `jobs` takes it from there to its note.
//!
//! Each of these imports only those below it.

pub(crate) mod web;

pub(crate) mod doctor;
pub(crate) mod jobs;

pub(crate) mod config;

pub(crate) mod fetch;
pub(crate) mod model;

pub(crate) mod traces;

pub(crate) mod store;
