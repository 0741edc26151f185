//! Other people's systems, a file each. They know no job and no database.

pub(crate) mod http;
pub(crate) mod incident;
pub(crate) mod marker;
pub(crate) mod models;
mod off_thread;
pub(crate) mod private_file;
pub(crate) mod signing;
pub(crate) mod sinks;
pub(crate) mod sources;
pub(crate) mod webhooks;

pub(crate) use self::off_thread::off_thread;
