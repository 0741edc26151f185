//! The server's side of HTTP: headers that cross the gate, and responses that are streams of events.

use std::io;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use futures_util::TryStreamExt;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response};
use tokio::io::{AsyncBufRead, AsyncReadExt};
use tokio_util::io::StreamReader;
use url::Url;

use crate::gate::lines::{MAX_MESSAGE_BYTES, append_line, too_large};
use crate::gate::message::{self, Id};
use crate::gate::transport::TransportError;
use crate::vendors::http::{BaseUrl, Client, root_cause};

/// These are about one connection, or one encoding of the body.
const NOT_RELAYED: [&str; 12] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone)]
pub struct Upstream {
    pool: reqwest::Client,
    url: Url,
}

impl Upstream {
    pub fn new(client: &Client, address: &BaseUrl) -> Self {
        Self { pool: client.pool(address).clone(), url: address.expose().clone() }
    }

    pub(super) async fn send(&self, method: &str, headers: HeaderMap, body: Bytes) -> Result<Response, TransportError> {
        let method = Method::from_bytes(method.as_bytes()).unwrap_or_default();
        let response = self.pool.request(method, self.url.clone()).headers(headers).body(body).send().await;
        let response = response.map_err(|error| {
            let (was_never_sent, error) = (error.is_connect(), broken(&error.without_url()));
            if was_never_sent { TransportError::NotSent(error.to_string()) } else { error }
        })?;
        // A client that followed it would leave the gate behind.
        if response.status().is_redirection() {
            return Err(TransportError::NotSent("the server redirects; give its final address as --upstream".into()));
        }
        Ok(response)
    }
}

pub(super) fn broken(error: &(dyn std::error::Error + 'static)) -> TransportError {
    TransportError::Disconnected(format!("the connection to the server failed ({})", root_cause(error)))
}

pub(super) fn headers_of(request: &HttpRequest) -> HeaderMap {
    let relayed = request.headers().iter().filter(|(name, _)| !NOT_RELAYED.contains(&name.as_str()));
    relayed.filter_map(|(name, value)| header(name.as_str(), value.as_bytes())).collect()
}

pub(super) fn header(name: &str, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    Some((HeaderName::from_bytes(name.as_bytes()).ok()?, HeaderValue::from_bytes(value).ok()?))
}

/// The response's status and headers, for the client.
pub(super) fn relayed(response: &Response) -> HttpResponseBuilder {
    let mut head = HttpResponse::build(StatusCode::from_u16(response.status().as_u16()).unwrap_or_default());
    for (name, value) in response.headers().iter().filter(|(name, _)| !NOT_RELAYED.contains(&name.as_str())) {
        head.append_header((name.as_str(), value.as_bytes()));
    }
    head
}

pub(super) fn problem(status: StatusCode, why: &str) -> HttpResponse {
    HttpResponse::build(status).content_type("application/json").body(message::protocol_error(None, why))
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    media_type.is_some_and(|media_type| media_type.to_lowercase().starts_with("text/event-stream"))
}

pub(super) struct Body(Box<dyn AsyncBufRead + Unpin>);

/// A server-sent event, as it came.
pub(super) struct Event(pub Bytes);

impl Body {
    pub fn of(response: Response) -> Self {
        let chunks = response.bytes_stream().map_err(|error| io::Error::other(error.without_url()));
        Self(Box::new(StreamReader::new(Box::pin(chunks))))
    }

    pub async fn whole(self) -> Result<Bytes, TransportError> {
        let mut body = Vec::new();
        self.0.take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut body).await.map_err(|error| broken(&error))?;
        if body.len() > MAX_MESSAGE_BYTES { Err(broken(&too_large())) } else { Ok(body.into()) }
    }

    pub async fn next_event(&mut self) -> Result<Option<Event>, TransportError> {
        let mut event = Vec::new();
        loop {
            let length = append_line(&mut self.0, &mut event).await.map_err(|error| broken(&error))?;
            match &event[event.len() - length..] {
                [] => return Ok(None),
                b"\n" | b"\r\n" => return Ok(Some(Event(event.into()))),
                _ => {}
            }
        }
    }
}

impl Event {
    pub fn with(message: &[u8]) -> Self {
        Self(Bytes::from_static(b"event: message\n")).with_data(message)
    }

    /// The same event with another message in it.
    pub fn with_data(&self, message: &[u8]) -> Self {
        let mut event = Vec::new();
        for line in self.lines().filter(|line| !line.is_empty() && !line.starts_with(b"data:")) {
            event.extend([line, b"\n"].concat());
        }
        for line in message.split(|byte| b"\r\n".contains(byte)) {
            event.extend([b"data: ", line, b"\n"].concat());
        }
        event.push(b'\n');
        Self(event.into())
    }

    /// The message in it, if that is the response to `id`.
    pub fn response_to(&self, id: &Id) -> Option<Bytes> {
        let data = self.field(b"data:").collect::<Vec<_>>().join(&b'\n');
        (Id::answered_by(&data)? == *id).then(|| data.into())
    }

    /// With an id, the stream can be resumed on another connection.
    pub fn id(&self) -> Option<HeaderValue> {
        HeaderValue::from_bytes(self.field(b"id:").last()?.trim_ascii()).ok()
    }

    /// How long to wait before resuming.
    pub fn retry(&self) -> Option<Duration> {
        let millis = str::from_utf8(self.field(b"retry:").last()?).ok()?.trim().parse().ok()?;
        Some(Duration::from_millis(millis))
    }

    fn field(&self, name: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.lines().filter_map(move |line| line.strip_prefix(name))
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line))
    }
}
