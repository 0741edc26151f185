//! A request's raw bytes, which are what its sender signed.

use std::time::Duration;

use actix_web::http::header::ContentLength;
use actix_web::web::{Bytes, Payload};
use actix_web::{HttpMessage, HttpRequest};
use serde::de::DeserializeOwned;

use super::Problem;
use crate::vendors::webhooks;

/// Four times the most that PagerDuty sends.
pub const MAX_BODY_BYTES: usize = 1 << 20;
pub const MAX_BODY_SECONDS: u64 = 10;

pub async fn read(request: &HttpRequest, payload: Payload) -> Result<Bytes, Problem> {
    if request.get_header().is_some_and(|ContentLength(announced)| announced > MAX_BODY_BYTES) {
        return Err(Problem::TooLarge);
    }
    tokio::time::timeout(Duration::from_secs(MAX_BODY_SECONDS), payload.to_bytes_limited(MAX_BODY_BYTES))
        .await
        .map_err(|_| Problem::TooSlow)?
        .map_err(|_| Problem::TooLarge)?
        .map_err(|error| Problem::BadRequest(format!("the body could not be read: {error}")))
}

pub async fn json<T: DeserializeOwned>(request: &HttpRequest, payload: Payload) -> Result<T, Problem> {
    webhooks::read_json(&read(request, payload).await?).map_err(Problem::BadRequest)
}
