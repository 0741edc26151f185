//! `racemark gate`, as a process between a client and a server.

mod http;
mod ordering;
mod outputs;
mod real_mcp;
mod refusals;
mod relaying;
mod retries;
mod rig;
mod sessions;
mod unchecked;
