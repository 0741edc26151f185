//! The child's side of stdio: which of its messages are responses that the gate is waiting for.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;
use hashlink::LruCache;
use tokio::io::AsyncBufRead;
use tokio::sync::oneshot;

use super::pipes::{Client, Outbox};
use crate::gate::lines::next_line;
use crate::gate::message::{self, Id, Outgoing};
use crate::gate::transport::{Delivery, Transport, TransportError};

const MAX_CANCELLED: usize = 4096;

pub(super) struct Server {
    input: Outbox,
    client: Client,
    awaited: RefCell<HashMap<Id, oneshot::Sender<Bytes>>>,
    /// Requests that the gate has answered in the server's place.
    cancelled: RefCell<LruCache<Id, ()>>,
    /// Why no more responses will come.
    gone: RefCell<Option<String>>,
}

impl Server {
    pub fn new(input: Outbox, client: Client) -> Self {
        let cancelled = LruCache::new(MAX_CANCELLED).into();
        Self { input, client, awaited: RefCell::default(), cancelled, gone: RefCell::default() }
    }

    /// Sends a message whose response, if it has one, goes straight to the client.
    pub async fn pass(&self, message: Bytes) {
        if let Err(full) = self.input.send(message) {
            tracing::error!("a message was dropped: {full}");
            self.client.send(message::protocol_error(None, &full.to_string())).await;
        }
    }

    pub async fn close(&self) {
        // A server that has stopped reading must not keep us from killing it.
        tokio::time::timeout(super::GRACE, self.input.close()).await.ok();
    }

    pub async fn listen(self: Rc<Self>, mut output: impl AsyncBufRead + Unpin) {
        loop {
            match next_line(&mut output).await {
                Ok(Some(line)) => self.dispatch(line.into()).await,
                Ok(None) => return self.hang_up("the server exited"),
                Err(error) => {
                    tracing::error!("the server's output cannot be read: {error}");
                    return self.hang_up(&format!("the server's output cannot be read: {error}"));
                }
            }
        }
    }

    async fn dispatch(&self, message: Bytes) {
        if let Some(id) = Id::answered_by(&message) {
            let awaited = self.awaited.borrow_mut().remove(&id);
            if let Some(waiter) = awaited {
                waiter.send(message).ok();
                // The response must reach the client before what the server says next.
                return tokio::task::yield_now().await;
            }
            if self.cancelled.borrow_mut().remove(&id).is_some() || id.is_own() {
                return;
            }
        }
        self.client.send(message).await;
    }

    /// Fails every request that is waiting, and all later ones.
    pub fn hang_up(&self, why: &str) {
        self.gone.borrow_mut().get_or_insert_with(|| why.to_owned());
        self.awaited.borrow_mut().clear();
    }
}

/// Forgets a request that nobody waits for any more.
struct AwaitedResponse<'a> {
    server: &'a Server,
    id: &'a Id,
    response: oneshot::Receiver<Bytes>,
}

impl Drop for AwaitedResponse<'_> {
    fn drop(&mut self) {
        self.response.close();
        let mut awaited = self.server.awaited.borrow_mut();
        // A later request may have taken the id.
        if awaited.get(self.id).is_some_and(oneshot::Sender::is_closed) {
            awaited.remove(self.id);
        }
    }
}

impl Transport for Server {
    const DELIVERS_IN_PLACE: bool = true;

    async fn forward(&self, request: &Outgoing) -> Result<Bytes, TransportError> {
        let gone = || self.gone.borrow().clone();
        if let Some(why) = gone() {
            return Err(TransportError::NotSent(why));
        }
        self.input.send(request.bytes.clone()).map_err(|full| TransportError::NotSent(full.to_string()))?;
        let (waiter, response) = oneshot::channel();
        self.awaited.borrow_mut().insert(request.id.clone(), waiter);
        let mut awaited = AwaitedResponse { server: self, id: &request.id, response };
        (&mut awaited.response).await.map_err(|_| match gone() {
            Some(why) => TransportError::ServerGone(why),
            None => TransportError::Disconnected("a later request has the same id".into()),
        })
    }

    async fn request(&self, request: &Outgoing) -> Result<Bytes, TransportError> {
        self.forward(request).await
    }

    async fn deliver(&self, (Delivery::Relay(response) | Delivery::Answer(response)): Delivery) {
        self.client.send(response).await;
    }

    fn cancel(&self, id: &Id) {
        self.awaited.borrow_mut().remove(id);
        self.cancelled.borrow_mut().insert(id.clone(), ());
        self.input.send(message::cancellation(id)).ok();
    }
}
