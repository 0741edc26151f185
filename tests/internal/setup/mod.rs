//! Setting racemark up: `init`, `doctor`, the schemas, and real servers.

mod doctor;
mod init;
mod openapi;
mod real_servers;
mod schemas;
pub(crate) mod support;
