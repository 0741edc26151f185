//! What the gate needs of a transport.

use bytes::Bytes;

use super::message::{Id, Outgoing};

/// The way to the server, for one of the client's requests.
pub(super) trait Transport {
    /// Sends the client's request, and returns the response without delivering it.
    /// Whatever else the server says meanwhile reaches the client.
    async fn forward(&self, request: &Outgoing) -> Result<Bytes, TransportError>;

    /// Sends a request of the gate's own, whose response the client never sees.
    async fn request(&self, request: &Outgoing) -> Result<Bytes, TransportError>;

    /// Delivers the response at once, if no later request can then overtake the caller. Returns whether it did.
    async fn deliver_early(&self, _response: &Bytes) -> bool {
        false
    }

    /// Cancels a request, and drops its response if one still comes.
    fn cancel(&self, id: &Id);
}

/// Why there is no response.
#[derive(Debug, thiserror::Error)]
pub(super) enum TransportError {
    #[error("the server did not answer within {} (--timeout)", humantime::format_duration(*.0))]
    TimedOut(std::time::Duration),
    #[error("{0}")]
    Broken(String),
}

/// What the client gets.
pub(super) enum Delivery {
    /// The response that [`Transport::forward`] returned.
    Relay(Bytes),
    /// A response of the gate's own.
    Answer(Bytes),
    /// Nothing more: it has the response, or cancelled the request.
    Nothing,
}
