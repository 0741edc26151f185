//! The child's side of stdio: which of its messages are responses that the gate is waiting for.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;
use hashlink::LruCache;
use tokio::io::AsyncBufRead;
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::pipes::{Client, Outbox};
use crate::gate::lines::next_line;
use crate::gate::message::{self, Id, Outgoing};
use crate::gate::transport::{Transport, TransportError};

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

    pub async fn send(&self, message: Bytes) {
        self.input.send(message).await;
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

impl Transport for Server {
    async fn forward(&self, request: &Outgoing) -> Result<Bytes, TransportError> {
        let (waiter, response) = oneshot::channel();
        if self.gone.borrow().is_none() {
            // Those that were cancelled are waited for no longer.
            self.awaited.borrow_mut().retain(|_, waiter| !waiter.is_closed());
            self.awaited.borrow_mut().insert(request.id.clone(), waiter);
            self.send(request.bytes.clone()).await;
        } else {
            drop(waiter);
        }
        let why = || self.gone.borrow().clone().unwrap_or_else(|| "a later request has the same id".into());
        response.await.map_err(|_| TransportError::Broken(why()))
    }

    async fn request(&self, request: &Outgoing) -> Result<Bytes, TransportError> {
        self.forward(request).await
    }

    async fn deliver_early(&self, response: &Bytes) -> bool {
        self.client.send(response.clone()).await;
        true
    }

    fn cancel(&self, id: &Id) {
        self.awaited.borrow_mut().remove(id);
        self.cancelled.borrow_mut().insert(id.clone(), ());
        let (input, cancellation) = (self.input.clone(), message::cancellation(id));
        spawn_local(tokio::time::timeout(super::GRACE, async move { input.send(cancellation).await }));
    }
}
