//! A request's raw bytes, which are what its sender signed.

use std::time::Duration;

use actix_web::http::header::ContentLength;
use actix_web::web::{Bytes, Payload};
use actix_web::{HttpMessage, HttpRequest};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Problem;
use crate::vendors::webhooks;

/// Four times the most that PagerDuty sends.
const MAX_BODY_BYTES: usize = 1 << 20;
/// Tens of thousands of alerts.
const MAX_BATCH_BYTES: usize = 32 << 20;
pub const MAX_BODY_SECONDS: u64 = 10;
/// Bounds the memory of large bodies, some of which can be verified only once they have been read.
static ROOM_FOR_BATCHES: Semaphore = Semaphore::const_new(4);

pub async fn read(request: &HttpRequest, payload: Payload) -> Result<Bytes, Problem> {
    read_up_to(MAX_BODY_BYTES, request, payload).await
}

/// For a sender that lists a whole group of alerts or runs, and never sends it again if it is refused.
pub async fn read_batch(request: &HttpRequest, payload: Payload) -> Result<Bytes, Problem> {
    if request.get_header().is_some_and(|ContentLength(announced)| announced <= MAX_BODY_BYTES) {
        return read(request, payload).await;
    }
    let room = timeout(Duration::from_secs(MAX_BODY_SECONDS), ROOM_FOR_BATCHES.acquire()).await;
    let _room = room.map_err(|_| Problem::Full)?;
    read_up_to(MAX_BATCH_BYTES, request, payload).await
}

async fn read_up_to(max_bytes: usize, request: &HttpRequest, payload: Payload) -> Result<Bytes, Problem> {
    if request.get_header().is_some_and(|ContentLength(announced)| announced > max_bytes) {
        return Err(Problem::TooLarge(max_bytes));
    }
    timeout(Duration::from_secs(MAX_BODY_SECONDS), payload.to_bytes_limited(max_bytes))
        .await
        .map_err(|_| Problem::TooSlow)?
        .map_err(|_| Problem::TooLarge(max_bytes))?
        .map_err(|error| Problem::BadRequest(format!("the body could not be read: {error}")))
}

pub async fn json<T: DeserializeOwned>(request: &HttpRequest, payload: Payload) -> Result<T, Problem> {
    webhooks::read_json(&read(request, payload).await?).map_err(Problem::BadRequest)
}
