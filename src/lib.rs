//! Finds the AI agent tool calls that raced, or wrote from stale state, in their traces.
//!
//! Read a [`Recording`], [`analyze`] its [`History`], and get a [`Report`]:
//!
//! ```
//! use racemark::report::{Evidence, Kind};
//! use racemark::{Manifest, Options, Recording};
//!
//! let calls = r#"
//!     {"session":"a","tool":"get_stock","args":{"sku":"S"},"result":{"count":100},"start":1}
//!     {"session":"b","tool":"set_stock","args":{"sku":"S","count":95},"start":2}
//!     {"session":"a","tool":"set_stock","args":{"sku":"S","count":97},"start":3}
//! "#;
//! let manifest = Manifest::parse(
//!     r#"
//!     tools.get_stock = { op = "read", resource = "stock/{args.sku}", value = "result.count" }
//!     tools.set_stock = { op = "update", resource = "stock/{args.sku}", value = "args.count" }
//!     "#,
//! )?;
//! let history = Recording::read(calls.as_bytes())?.into_history();
//! let report = racemark::analyze(&history, &manifest, &Options::new(chrono::Utc::now()));
//!
//! let finding = &report.findings[0];
//! assert_eq!((finding.kind, finding.evidence), (Kind::LostUpdate, Evidence::Proven));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[doc(hidden)]
pub mod cli;

mod clock;
mod config;
mod doctor;
mod explain;
mod gate;
mod gather;
mod http;
mod pipeline;
mod private_file;
mod sinks;
mod sources;
mod store;
mod telemetry;
mod web;
mod webhooks;

mod anomaly;
mod detect;
mod manifest;
pub mod report;
mod trace;

#[doc(hidden)]
pub mod harness;

pub use manifest::{Manifest, ManifestError};
pub use report::{Options, Report, analyze};
pub use trace::{History, ReadError, Recording};
