//! One watched request over HTTP. The server's events reach the client at once, and its response when the gate is done.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use futures_util::stream;
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::sync::{mpsc, oneshot};

use super::upstream::{Body, Event, Upstream, header, is_event_stream, problem, relayed};
use crate::gate::message::{self, Id, Outgoing};
use crate::gate::transport::{ClientSignals, Delivery, Transport, TransportError};

const TIME_TO_CANCEL: Duration = Duration::from_secs(5);
/// From this version on there are no sessions, headers repeat the body, and hanging up cancels a request.
const FIRST_SESSIONLESS_VERSION: &str = "2026-07-28";
const DEFAULT_RETRY: Duration = Duration::from_secs(1);
const MIN_RETRY: Duration = Duration::from_millis(10);

pub(super) struct Exchange {
    upstream: Upstream,
    /// The client's. The gate's own requests carry them too, and so have the client's rights and no more.
    headers: HeaderMap,
    client: ClientSignals,
    is_known_by_connection: bool,
    /// Taken when the client's response begins.
    start: RefCell<Option<oneshot::Sender<Start>>>,
    /// Taken when the client's response is delivered, which ends its stream.
    events: RefCell<Option<mpsc::Sender<Bytes>>>,
    held: RefCell<Option<Held>>,
}

enum Start {
    Whole(HttpResponse),
    Stream(HttpResponseBuilder),
}

/// The server's response, until the gate lets it go.
enum Held {
    Head(HttpResponseBuilder),
    Event(StreamedResponse),
}

struct StreamedResponse {
    message: Bytes,
    event: Event,
    rest: Body,
}

impl Exchange {
    /// Returns also the client's response. Dropping that signals that the client has gone.
    pub fn new(
        upstream: Upstream,
        headers: HeaderMap,
        client: ClientSignals,
        is_known_by_connection: bool,
    ) -> (Self, impl Future<Output = HttpResponse>) {
        let ((start, started), (events, queued)) = (oneshot::channel(), mpsc::channel(1));
        let hung_up = if is_sessionless(&headers) { &client.cancelled } else { &client.abandoned };
        let presence = hung_up.clone().drop_guard();
        let response = async move {
            match started.await {
                Ok(Start::Whole(response)) => response,
                Ok(Start::Stream(mut head)) => {
                    head.streaming(stream::unfold((queued, presence), async |(mut queued, presence)| {
                        Some((Ok::<_, Infallible>(queued.recv().await?), (queued, presence)))
                    }))
                }
                Err(_) => problem(StatusCode::REQUEST_TIMEOUT, "the client cancelled this request"),
            }
        };
        let (start, events) = (Some(start).into(), Some(events).into());
        (Self { upstream, headers, client, is_known_by_connection, start, events, held: RefCell::default() }, response)
    }

    /// Returns whether the response had not begun yet.
    fn begin(&self, start: Start) -> bool {
        self.start.take().map(|client| client.send(start).ok()).is_some()
    }

    async fn post(&self, request: &Outgoing) -> Result<Response, TransportError> {
        let is_outdated = |name: &str| request.id.is_own() && (name == "mcp-name" || name.starts_with("mcp-param-"));
        let kept = self.headers.iter().filter(|(name, _)| !is_outdated(name.as_str()));
        let mut headers: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        let derived = request.headers.iter().filter(|_| self.headers.contains_key("mcp-method"));
        for (name, value) in derived.filter_map(|(name, value)| header(name, value.as_bytes())) {
            headers.insert(name, value);
        }
        self.upstream.send("POST", headers, request.bytes.clone()).await
    }

    async fn relay_until_response(&self, request: &Outgoing) -> Result<Bytes, TransportError> {
        let response = self.post(request).await?;
        let (head, is_stream, body) = (relayed(&response), is_event_stream(&response), Body::of(response));
        if !is_stream {
            self.held.replace(Some(Held::Head(head)));
            return body.whole().await;
        }
        self.begin(Start::Stream(head));
        let client = self.events.borrow().clone();
        let response = self.read_stream(body, &request.id, client).await?;
        let message = response.message.clone();
        self.held.replace(Some(Held::Event(response)));
        Ok(message)
    }

    /// Reads up to the response to `id`, resuming the stream if it breaks off. Earlier events go to `client`.
    async fn read_stream(
        &self,
        mut body: Body,
        id: &Id,
        client: Option<mpsc::Sender<Bytes>>,
    ) -> Result<StreamedResponse, TransportError> {
        let (mut last_event_id, mut retry) = (None, DEFAULT_RETRY);
        loop {
            let event = match body.next_event().await {
                Ok(Some(event)) => event,
                end => {
                    let Some(last_event_id) = last_event_id.clone().filter(|_| !is_sessionless(&self.headers)) else {
                        return Err(end.err().unwrap_or_else(ended_early));
                    };
                    tokio::time::sleep(retry.max(MIN_RETRY)).await;
                    body = self.resume(last_event_id).await.ok_or_else(ended_early)?;
                    continue;
                }
            };
            if let Some(message) = event.response_to(id) {
                return Ok(StreamedResponse { message, event, rest: body });
            }
            last_event_id = event.id().or(last_event_id);
            retry = event.retry().unwrap_or(retry);
            if let Some(client) = &client {
                client.send(event.0).await.ok();
            }
        }
    }

    async fn resume(&self, last_event_id: HeaderValue) -> Option<Body> {
        let mut headers = self.headers.clone();
        headers.remove(CONTENT_TYPE);
        headers.insert("last-event-id", last_event_id);
        let response = self.upstream.send("GET", headers, Bytes::new()).await.ok()?;
        is_event_stream(&response).then(|| Body::of(response))
    }
}

impl Transport for Exchange {
    const DELIVERS_IN_PLACE: bool = false;

    async fn forward(&self, request: &Outgoing) -> Result<Bytes, TransportError> {
        let response = self.relay_until_response(request);
        if !is_sessionless(&self.headers) {
            return response.await;
        }
        // Hanging up on the server passes the cancellation on.
        let response = self.client.cancelled.run_until_cancelled(response).await;
        response.unwrap_or_else(|| Err(TransportError::Disconnected(TransportError::Cancelled.to_string())))
    }

    async fn request(&self, request: &Outgoing) -> Result<Bytes, TransportError> {
        let response = self.post(request).await?;
        if !is_event_stream(&response) {
            return Body::of(response).whole().await;
        }
        Ok(self.read_stream(Body::of(response), &request.id, None).await?.message)
    }

    async fn deliver(&self, delivery: Delivery) {
        let Some(events) = self.events.take() else { return };
        let (last, rest) = match (delivery, self.held.take()) {
            (Delivery::Relay(body), Some(Held::Head(mut head))) => {
                self.begin(Start::Whole(head.body(body)));
                return;
            }
            (Delivery::Relay(relayed), Some(Held::Event(StreamedResponse { message, event, rest }))) => {
                (if relayed == message { event } else { event.with_data(&relayed) }, Some(rest))
            }
            (Delivery::Answer(answer) | Delivery::Relay(answer), _) => {
                if self.begin(Start::Whole(HttpResponse::Ok().content_type("application/json").body(answer.clone()))) {
                    return;
                }
                (Event::with(&answer), None)
            }
        };
        // In a task of its own, so that the gate waits for neither a slow client nor a stream that stays open.
        let relay_rest = async move {
            events.send(last.0).await.ok()?;
            let mut rest = rest?;
            while let Some(event) = rest.next_event().await.ok()? {
                events.send(event.0).await.ok()?;
            }
            Some(())
        };
        actix_web::rt::spawn(self.client.abandoned.clone().run_until_cancelled_owned(relay_rest));
    }

    fn cancel(&self, id: &Id) {
        // Without sessions, hanging up has said it.
        if !is_sessionless(&self.headers) {
            let (upstream, headers, body) = (self.upstream.clone(), self.headers.clone(), message::cancellation(id));
            let cancel = async move { upstream.send("POST", headers, body).await.ok() };
            actix_web::rt::spawn(tokio::time::timeout(TIME_TO_CANCEL, cancel));
        }
    }

    fn is_known_by_connection(&self) -> bool {
        self.is_known_by_connection
    }
}

fn is_sessionless(headers: &HeaderMap) -> bool {
    match headers.get("mcp-protocol-version") {
        Some(version) => version.as_bytes() >= FIRST_SESSIONLESS_VERSION.as_bytes(),
        None => headers.contains_key("mcp-method"),
    }
}

fn ended_early() -> TransportError {
    TransportError::Disconnected("the server ended its stream without a response".into())
}
