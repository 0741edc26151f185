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
use crate::gate::link::{Link, Lost};
use crate::gate::message::{self, Id, Outgoing};

const MAX_GIVEN_UP: usize = 4096;

pub(super) struct Server {
    input: Outbox,
    client: Client,
    awaited: RefCell<HashMap<Id, oneshot::Sender<Bytes>>>,
    /// Requests that the gate has answered in the server's place.
    given_up: RefCell<LruCache<Id, ()>>,
    /// Why no more responses will come.
    gone: RefCell<Option<String>>,
}

impl Server {
    pub fn new(input: Outbox, client: Client) -> Self {
        let given_up = LruCache::new(MAX_GIVEN_UP).into();
        Self { input, client, awaited: RefCell::default(), given_up, gone: RefCell::default() }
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
                Ok(Some(line)) => self.hear(line.into()).await,
                Ok(None) => return self.hang_up("the server exited"),
                Err(error) => {
                    tracing::error!("the server's output cannot be read: {error}");
                    return self.hang_up(&format!("the server's output cannot be read: {error}"));
                }
            }
        }
    }

    async fn hear(&self, message: Bytes) {
        if let Some(id) = Id::answered_by(&message) {
            let awaited = self.awaited.borrow_mut().remove(&id);
            if let Some(waiter) = awaited {
                waiter.send(message).ok();
                // The response must reach the client before what the server says next.
                return tokio::task::yield_now().await;
            }
            if self.given_up.borrow_mut().remove(&id).is_some() || id.is_own() {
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

impl Link for Server {
    async fn forward(&self, request: &Outgoing) -> Result<Bytes, Lost> {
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
        response.await.map_err(|_| Lost::Broken(why()))
    }

    async fn ask(&self, request: &Outgoing) -> Result<Bytes, Lost> {
        self.forward(request).await
    }

    async fn deliver_early(&self, response: &Bytes) -> bool {
        self.client.send(response.clone()).await;
        true
    }

    fn give_up(&self, id: &Id) {
        self.awaited.borrow_mut().remove(id);
        self.given_up.borrow_mut().insert(id.clone(), ());
        let (input, cancellation) = (self.input.clone(), message::cancellation(id));
        spawn_local(tokio::time::timeout(super::GRACE, async move { input.send(cancellation).await }));
    }
}
