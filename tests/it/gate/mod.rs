//! `racemark gate`, as a process between a client and a server.

#![expect(clippy::unwrap_used, reason = "in a test's helper, a panic is the right way to fail")]

mod http;
mod ordering;
mod real_mcp;
mod refusals;
mod relaying;
mod rig;
mod telling;
