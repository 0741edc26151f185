//! Finds the AI agent tool calls that raced, or wrote from stale state, in their traces.
//!
//! Read a [`Recording`], [`analyze`] its [`History`], and get a [`Report`]:
//!
//! ```
//! use racemark::report::{Evidence, Kind};
//! use racemark::{Manifest, Options, Recording};
//!
//! let calls = r#"
//!     {"session":"a","tool":"get_stock","args":{"sku":"S"},"result":{"count":100},"start_s":1}
//!     {"session":"b","tool":"set_stock","args":{"sku":"S","count":95},"result":"ok","start_s":2}
//!     {"session":"a","tool":"set_stock","args":{"sku":"S","count":97},"result":"ok","start_s":3}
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

mod analysis;
mod gate;
mod service;
mod telemetry;
mod vendors;

pub use analysis::meaning::{Manifest, ManifestError};
pub use analysis::report::{Options, Report};
pub use analysis::trace::{History, ReadError, Recording};
pub use analysis::{analyze, report};
