//! Setting racemark up: `init`, `doctor`, the schemas, and real servers.

#![expect(clippy::unwrap_used, reason = "in a test's helper, a panic is the right way to fail")]

mod doctor;
mod init;
mod openapi;
mod real_servers;
mod schemas;
pub(crate) mod support;
