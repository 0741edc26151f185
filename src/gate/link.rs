//! What the gate needs of a transport.

use bytes::Bytes;

use super::message::{Id, Outgoing};

/// The way to the server, for one of the client's requests.
pub(super) trait Link {
    /// Sends the client's request, and returns the response without delivering it.
    /// Whatever else the server says meanwhile reaches the client.
    async fn forward(&self, request: &Outgoing) -> Result<Bytes, Lost>;

    /// Sends a request of the gate's own, whose response the client never sees.
    async fn ask(&self, request: &Outgoing) -> Result<Bytes, Lost>;

    /// Delivers the response at once, if no later request can then overtake the caller. Returns whether it did.
    async fn deliver_early(&self, _response: &Bytes) -> bool {
        false
    }

    /// Cancels a request, and drops its response if one still comes.
    fn give_up(&self, id: &Id);
}

/// Why there is no response.
#[derive(Debug, thiserror::Error)]
pub(super) enum Lost {
    #[error("the server did not answer within {} (--timeout)", humantime::format_duration(*.0))]
    TimedOut(std::time::Duration),
    #[error("{0}")]
    Broken(String),
}

/// What the client gets.
pub(super) enum Ending {
    /// The response that [`Link::forward`] returned.
    Relay(Bytes),
    /// A response of the gate's own.
    Answer(Bytes),
    /// Nothing more: it has the response, or cancelled the request.
    Silence,
}
