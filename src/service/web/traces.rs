//! `POST /v1/traces`: OTLP over HTTP. Its limits and its replies are that protocol's, and not the API's.

use std::io::Read;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_ENCODING, ContentLength, RETRY_AFTER, WWW_AUTHENTICATE};
use actix_web::web::{Bytes, BytesMut, Data, Payload};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, ResponseError};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use futures_util::StreamExt;
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTracePartialSuccess, ExportTraceServiceResponse};
use prost::Message;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::access::Exporter;
use super::{Problem, State, metrics};
use crate::analysis::trace::OtlpEncoding;
use crate::service::traces::{Receipt, Refusal};
use crate::vendors::off_thread;

/// As the specification suggests, both before and after unpacking.
const MAX_BODY_BYTES: usize = 64 << 20;
/// The Collector's own limit. The SDKs give up sooner.
const LONGEST_UPLOAD: Duration = Duration::from_secs(30);
/// Half of the SDKs' time limit, so that they can still try again.
const LONGEST_WAIT_FOR_TURN: Duration = Duration::from_secs(5);
/// Exporters give up on a longer wait.
const RETRY_AFTER_SECONDS: u32 = 1;

/// A body takes room only as it arrives, so a sender that stalls keeps nobody else out.
static ROOM_FOR_BODIES: Semaphore = Semaphore::const_new(4 * MAX_BODY_BYTES);
/// Unpacked and parsed, a request takes several times its size.
static TURNS: Semaphore = Semaphore::const_new(3);

const PROTOBUF: &str = "application/x-protobuf";

/// A refusal, whose body is a `google.rpc.Status`.
struct Refused(StatusCode, String);

#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

pub async fn post(
    exporter: Result<Exporter, Problem>,
    state: Data<State>,
    request: HttpRequest,
    payload: Payload,
) -> HttpResponse {
    let encoding = match request.content_type().to_ascii_lowercase().as_str() {
        PROTOBUF => Some(OtlpEncoding::Protobuf),
        "application/json" => Some(OtlpEncoding::Json),
        _ => None,
    };
    let is_protobuf = encoding == Some(OtlpEncoding::Protobuf);
    let response = match receive(exporter, encoding, &state, &request, payload).await {
        Ok(receipt) => {
            state.metrics.spans_received(receipt.stored, receipt.repeated, receipt.rejected);
            accepted(receipt, is_protobuf)
        }
        Err(refused) => refused.response(is_protobuf),
    };
    state.metrics.export_answered(metrics::outcome_of(response.status()));
    response
}

async fn receive(
    exporter: Result<Exporter, Problem>,
    encoding: Option<OtlpEncoding>,
    state: &State,
    request: &HttpRequest,
    payload: Payload,
) -> Result<Receipt, Refused> {
    let Exporter(visitor) = exporter?;
    let is_off = Problem::NotFound("this route is off until the configuration has a source with type = \"otlp\"");
    let receiver = state.receiver.as_ref().ok_or(is_off)?;
    let encoding = encoding.ok_or_else(|| Refused::unsupported(format!("send {PROTOBUF} or application/json")))?;

    let upload = timeout(LONGEST_UPLOAD, read(request, payload)).await;
    let (body, _room) = upload.map_err(|_| Refused::busy("the body did not arrive in time"))??;
    let turn = timeout(LONGEST_WAIT_FOR_TURN, TURNS.acquire()).await;
    let _turn = turn.map_err(|_| Refused::busy("racemark is busy with other requests"))?;
    let packing = request.headers().get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    let body = off_thread(move || unpack(body, packing.as_deref())).await?;
    Ok(receiver.receive(body, encoding, visitor.services).await?)
}

async fn read(request: &HttpRequest, mut payload: Payload) -> Result<(Bytes, Vec<SemaphorePermit<'static>>), Refused> {
    if request.get_header().is_some_and(|ContentLength(announced)| announced > MAX_BODY_BYTES) {
        return Err(Problem::TooLarge(MAX_BODY_BYTES).into());
    }
    let (mut body, mut room) = (BytesMut::new(), Vec::new());
    while let Some(chunk) = payload.next().await {
        let chunk = chunk.map_err(|error| Problem::BadRequest(format!("the body could not be read: {error}")))?;
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(Problem::TooLarge(MAX_BODY_BYTES).into());
        }
        let permit = ROOM_FOR_BODIES.try_acquire_many(chunk.len() as u32);
        room.push(permit.map_err(|_| Refused::busy("racemark has no room for another body"))?);
        body.extend_from_slice(&chunk);
    }
    Ok((body.freeze(), room))
}

fn unpack(body: Bytes, packing: Option<&[u8]>) -> Result<Bytes, Refused> {
    let decoder: Box<dyn Read> = match packing {
        None | Some(b"identity" | b"") => return Ok(body),
        Some(b"gzip") => Box::new(MultiGzDecoder::new(&*body)),
        Some(b"deflate") => Box::new(ZlibDecoder::new(&*body)),
        Some(_) => return Err(Refused::unsupported("send the body as it is, or with gzip or deflate".into())),
    };
    let mut unpacked = Vec::new();
    match decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut unpacked) {
        Ok(bytes) if bytes > MAX_BODY_BYTES => Err(Problem::TooLarge(MAX_BODY_BYTES).into()),
        Ok(_) => Ok(unpacked.into()),
        Err(error) => Err(Problem::BadRequest(format!("the body could not be unpacked: {error}")).into()),
    }
}

fn accepted(Receipt { rejected, reason, .. }: Receipt, is_protobuf: bool) -> HttpResponse {
    if let Some(reason) = &reason {
        tracing::warn!(rejected, reason, "some spans were not stored");
    }
    match reason {
        reason if is_protobuf => {
            let partial = |error_message| ExportTracePartialSuccess { rejected_spans: rejected as i64, error_message };
            let reply = ExportTraceServiceResponse { partial_success: reason.map(partial) };
            HttpResponse::Ok().content_type(PROTOBUF).body(reply.encode_to_vec())
        }
        Some(reason) => HttpResponse::Ok()
            .json(json!({ "partialSuccess": { "rejectedSpans": rejected.to_string(), "errorMessage": reason } })),
        None => HttpResponse::Ok().json(json!({})),
    }
}

impl Refused {
    /// The one status that every exporter tries again after.
    fn busy(why: &str) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{why}; try again"))
    }

    fn unsupported(fix: String) -> Self {
        Self(StatusCode::UNSUPPORTED_MEDIA_TYPE, fix)
    }

    fn response(self, is_protobuf: bool) -> HttpResponse {
        let (Self(status, message), mut response) = (&self, HttpResponse::build(self.0));
        match *status {
            StatusCode::UNAUTHORIZED => response.insert_header((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => response.insert_header((RETRY_AFTER, RETRY_AFTER_SECONDS)),
            _ => &mut response,
        };
        if is_protobuf {
            response.content_type(PROTOBUF).body(Status { message: message.clone() }.encode_to_vec())
        } else {
            response.json(json!({ "message": message }))
        }
    }
}

impl From<Problem> for Refused {
    fn from(problem: Problem) -> Self {
        Self(problem.status_code(), problem.to_string())
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Unreadable(_) => Self(StatusCode::BAD_REQUEST, refusal.to_string()),
            Refusal::TooManySpans => Self(StatusCode::PAYLOAD_TOO_LARGE, refusal.to_string()),
            Refusal::Store(error) => Problem::from(error).into(),
        }
    }
}
