//! What the gate needs of a transport.

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::message::{Id, Outgoing};

/// The way to the server and back, for one of the client's requests.
pub(super) trait Transport {
    /// Whether the caller of [`Self::deliver`] goes on before the client's next request is admitted.
    const DELIVERS_IN_PLACE: bool;

    /// Sends the client's request, and returns the response without delivering it.
    /// Whatever else the server says meanwhile reaches the client.
    async fn forward(&self, request: &Outgoing) -> Result<Bytes, TransportError>;

    /// Sends a request of the gate's own, whose response the client never sees.
    async fn request(&self, request: &Outgoing) -> Result<Bytes, TransportError>;

    /// Gives the client its response.
    async fn deliver(&self, delivery: Delivery);

    /// Cancels a request, and drops its response if one still comes.
    fn cancel(&self, id: &Id);

    /// Whether nothing but its connection tells this client from others.
    fn is_known_by_connection(&self) -> bool {
        false
    }
}

/// Why there is no response.
#[derive(Debug, thiserror::Error)]
pub(super) enum TransportError {
    #[error("the server did not answer within {} (--timeout)", humantime::format_duration(*.0))]
    TimedOut(std::time::Duration),
    /// The server never got the request.
    #[error("{0}")]
    NotSent(String),
    /// The server may still be running the request.
    #[error("{0}")]
    Disconnected(String),
    /// The server's process has ended.
    #[error("{0}")]
    ServerGone(String),
    #[error("the client cancelled the request")]
    Cancelled,
}

/// What the client gets.
pub(super) enum Delivery {
    /// The response that [`Transport::forward`] returned, perhaps annotated.
    Relay(Bytes),
    /// A response of the gate's own.
    Answer(Bytes),
}

/// The two ways in which a client stops waiting for a response.
#[derive(Clone)]
pub(super) struct ClientSignals {
    /// It asked the server to stop.
    pub cancelled: CancellationToken,
    /// It cancelled, or merely dropped its connection. Either way, it will not see the response.
    pub abandoned: CancellationToken,
}

impl ClientSignals {
    pub fn new() -> Self {
        let cancelled = CancellationToken::new();
        Self { abandoned: cancelled.child_token(), cancelled }
    }
}
