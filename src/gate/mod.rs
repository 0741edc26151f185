//! A proxy in front of an MCP server, which stops the races that the detector finds.
//!
//! A transport offers each of the client's messages to [`Gate::admit`]. Nearly all are then relayed byte for byte.
//! A tool call is handled instead: it waits for its resources, is checked against what its session has read, is
//! verified against the server, and only then is sent.

mod call;
mod detector;
mod handler;
mod headers;
pub mod http;
mod lines;
mod locks;
mod memory;
mod message;
mod recorder;
mod refusal;
mod snapshot;
pub mod stdio;
mod tools;
mod transport;
mod verify;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use self::call::Call;
use self::locks::{LockGuard, Locks};
use self::memory::Memory;
use self::message::{Id, Inbound, Outgoing};
pub use self::recorder::{Notifier, Outputs, Recorder};
use self::tools::Tools;
use self::transport::{Delivery, Transport};
use crate::manifest::Manifest;
use crate::trace::{Name, Origin};

/// Requests in flight may take this much together. Each counts as at least [`SMALLEST_SHARE`], so 4,096 fit.
const CAPACITY_BYTES: usize = 256 << 20;
const SMALLEST_SHARE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Order, verify and refuse calls
    Enforce,
    /// Change and delay nothing, and report what `enforce` would have done
    Observe,
}

pub struct Settings {
    pub manifest: Arc<Manifest>,
    pub mode: Mode,
    /// How long a call may hold its resources.
    pub timeout: Duration,
    pub service: Name,
}

pub struct Gate {
    settings: Settings,
    origin: Arc<Origin>,
    tools: Tools,
    locks: Locks,
    memory: Mutex<Memory>,
    capacity: Arc<Semaphore>,
    in_flight: Mutex<HashMap<(Name, Id), CancellationToken>>,
    recorder: Recorder,
}

enum Admission {
    /// Send it on as it is.
    Pass,
    /// Send this back instead.
    Answer(Bytes),
    /// Give it to [`Gate::handle`].
    Watch(Box<TrackedRequest>),
}

/// A request whose response the gate needs to see.
struct TrackedRequest {
    session: Name,
    request: Outgoing,
    cancelled: CancellationToken,
    capacity: OwnedSemaphorePermit,
    /// `None` for `tools/list`.
    call: Option<(Call, LockGuard)>,
}

impl Gate {
    pub fn new(settings: Settings, recorder: Recorder) -> Self {
        Self {
            origin: Arc::new(Origin { service: Some(settings.service.clone()), ..Origin::default() }),
            tools: Tools::new(settings.manifest.clone()),
            locks: Locks::default(),
            memory: Mutex::default(),
            capacity: Arc::new(Semaphore::new(CAPACITY_BYTES)),
            in_flight: Mutex::default(),
            settings,
            recorder,
        }
    }

    /// It does not wait, so calls join the lock queue in the order in which they arrive.
    fn admit(&self, session: &Name, bytes: &Bytes) -> Admission {
        let (request, params) = match Inbound::read(bytes) {
            Inbound::Call(request, params) => (request, Some(params)),
            Inbound::List(request) => (request, None),
            Inbound::Unreadable(id, why) => return self.reject(&id, &why),
            Inbound::Cancellation(id) => {
                lock(&self.in_flight).get(&(session.clone(), id)).into_iter().for_each(CancellationToken::cancel);
                return Admission::Pass;
            }
            Inbound::Other => return Admission::Pass,
        };
        let share = u32::try_from(bytes.len().max(SMALLEST_SHARE)).unwrap_or(u32::MAX);
        let Ok(capacity) = self.capacity.clone().try_acquire_many_owned(share) else {
            return self.reject(&request.id, "too many calls are waiting for the server; try again shortly");
        };
        let cancelled = CancellationToken::new();
        lock(&self.in_flight).insert((session.clone(), request.id.clone()), cancelled.clone());
        let call = params.map(|params| {
            let issued = lock(&self.memory).issue(session);
            (Call::new(params, session, issued, &self.origin), self.locks.join())
        });
        Admission::Watch(Box::new(TrackedRequest { session: session.clone(), request, cancelled, capacity, call }))
    }

    fn reject(&self, id: &Id, why: &str) -> Admission {
        tracing::warn!("a request could not be checked: {why}");
        match self.settings.mode {
            Mode::Enforce => Admission::Answer(message::protocol_error(id, why)),
            Mode::Observe => Admission::Pass,
        }
    }

    async fn handle(&self, tracked: TrackedRequest, transport: &impl Transport) -> Delivery {
        let TrackedRequest { session, request, cancelled, capacity, call } = tracked;
        let key = (session, request.id.clone());
        let delivery = match call {
            Some((call, guard)) => {
                let (delivery, event) = handler::handle_call(self, transport, call, guard, request, &cancelled).await;
                self.recorder.record(event, capacity);
                delivery
            }
            None => cancelled
                .run_until_cancelled(self.tools.relay_list(transport, &request))
                .await
                .unwrap_or(Delivery::Nothing),
        };
        lock(&self.in_flight).remove(&key);
        delivery
    }

    /// Waits, for a few seconds at most, until all that has happened is recorded and sent.
    pub async fn flush(&self) {
        self.recorder.flush().await;
    }
}

/// No holder leaves its data half changed, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
