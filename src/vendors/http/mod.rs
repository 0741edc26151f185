//! The one outbound HTTP client, shared by sources, models and sinks.
//!
//! An adapter describes its vendor once, as an [`Api`], and sends requests through it. Every request has a time
//! limit and a cap on its reply, follows no redirect, and fails with a [`Failure`] that holds no URL and no secret.
//! Nothing here retries: a failure says whether and when to, and the caller owns the wait.

mod api;
mod auth;
mod base_url;
mod budget;
mod error_body;
mod failure;
mod fence;
mod reply;
mod retry_after;
mod secret;
mod settings;

pub(crate) use api::root_cause;
pub use api::{Api, Client, Request};
pub use auth::Auth;
pub use base_url::BaseUrl;
pub use budget::{Budget, Replicas};
pub use failure::{Arrival, Failure, Reason};
pub(crate) use fence::LeaseFence;
pub use reply::Reply;
pub use reqwest::Method;
pub use secret::Secret;
pub use settings::Settings;
