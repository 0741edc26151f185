//! One watched request over HTTP. The server's events reach the client at once, and its response when the gate is done.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use futures_util::stream;
use reqwest::Response;
use reqwest::header::HeaderMap;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::upstream::{Body, Event, Upstream, header, is_event_stream, problem, relayed};
use crate::gate::message::{self, Id, Outgoing};
use crate::gate::transport::{Delivery, Transport, TransportError};

const TIME_TO_CANCEL: Duration = Duration::from_secs(5);

pub(super) struct Exchange {
    upstream: Upstream,
    /// The client's. The gate's own requests carry them too, and so have the client's rights and no more.
    headers: HeaderMap,
    /// Taken when the client's response begins.
    start: RefCell<Option<oneshot::Sender<Start>>>,
    events: mpsc::Sender<Bytes>,
    held: RefCell<Option<Held>>,
    hung_up: CancellationToken,
}

enum Start {
    Whole(HttpResponse),
    Stream(HttpResponseBuilder),
}

/// The server's response, until the gate lets it go.
enum Held {
    Head(HttpResponseBuilder),
    Event(Event, Body),
}

impl Exchange {
    /// Returns also the client's response. Dropping that cancels `hung_up`.
    pub fn new(
        upstream: Upstream,
        headers: HeaderMap,
        hung_up: CancellationToken,
    ) -> (Self, impl Future<Output = HttpResponse>) {
        let ((start, started), (events, queued)) = (oneshot::channel(), mpsc::channel(1));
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
        (Self { upstream, headers, start: Some(start).into(), events, held: RefCell::default(), hung_up }, response)
    }

    pub async fn end(self, delivery: Delivery) {
        match (delivery, self.held.take()) {
            (Delivery::Relay(body), Some(Held::Head(mut head))) => drop(self.begin(Start::Whole(head.body(body)))),
            (Delivery::Relay(_), Some(Held::Event(event, mut rest))) => {
                let mut next = Some(event);
                while let Some(Event(event)) = next {
                    self.events.send(event).await.ok();
                    next = self.hung_up.run_until_cancelled(rest.next_event()).await.and_then(Result::ok).flatten();
                }
            }
            (Delivery::Answer(answer), _) => {
                let whole = HttpResponse::Ok().content_type("application/json").body(answer.clone());
                if !self.begin(Start::Whole(whole)) {
                    self.events.send(Event::with(&answer).0).await.ok();
                }
            }
            (Delivery::Relay(_), None) | (Delivery::Nothing, _) => {}
        }
    }

    /// Returns whether the response had not begun yet.
    fn begin(&self, start: Start) -> bool {
        self.start.take().map(|client| client.send(start).ok()).is_some()
    }

    /// Only the generation of the protocol that has no sessions mirrors a request in its headers.
    fn is_sessionless(&self) -> bool {
        self.headers.contains_key("mcp-method")
    }

    async fn post(&self, request: &Outgoing) -> Result<Response, TransportError> {
        let is_outdated = |name: &str| request.id.is_own() && (name == "mcp-name" || name.starts_with("mcp-param-"));
        let kept = self.headers.iter().filter(|(name, _)| !is_outdated(name.as_str()));
        let mut headers: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        let derived = request.headers.iter().filter(|_| self.is_sessionless());
        for (name, value) in derived.filter_map(|(name, value)| header(name, value.as_bytes())) {
            headers.insert(name, value);
        }
        self.upstream.send("POST", headers, request.bytes.clone()).await
    }
}

impl Transport for Exchange {
    async fn forward(&self, request: &Outgoing) -> Result<Bytes, TransportError> {
        let response = self.post(request).await?;
        let (head, is_stream, mut body) = (relayed(&response), is_event_stream(&response), Body::of(response));
        if !is_stream {
            self.held.replace(Some(Held::Head(head)));
            return body.whole().await;
        }
        self.begin(Start::Stream(head));
        let mut can_resume = false;
        while let Some(event) = body.next_event().await? {
            if let Some(response) = event.response_to(&request.id) {
                self.held.replace(Some(Held::Event(event, body)));
                return Ok(response);
            }
            can_resume |= event.has_id();
            self.events.send(event.0).await.ok();
        }
        if can_resume { Ok(Bytes::new()) } else { Err(ended_early()) }
    }

    async fn request(&self, request: &Outgoing) -> Result<Bytes, TransportError> {
        let response = self.post(request).await?;
        let (is_stream, mut body) = (is_event_stream(&response), Body::of(response));
        if !is_stream {
            return body.whole().await;
        }
        loop {
            if let Some(response) = body.next_event().await?.ok_or_else(ended_early)?.response_to(&request.id) {
                return Ok(response);
            }
        }
    }

    fn cancel(&self, id: &Id) {
        // In the other generation, hanging up has said it.
        if !self.is_sessionless() {
            let (upstream, headers, body) = (self.upstream.clone(), self.headers.clone(), message::cancellation(id));
            let cancel = async move { upstream.send("POST", headers, body).await.ok() };
            actix_web::rt::spawn(tokio::time::timeout(TIME_TO_CANCEL, cancel));
        }
    }
}

fn ended_early() -> TransportError {
    TransportError::Broken("the server ended its stream without a response".into())
}
