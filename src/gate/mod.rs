//! A proxy in front of an MCP server, which stops the races that the detector finds.
//!
//! A transport offers each of the client's messages to [`Gate::admit`]. Nearly all are then relayed byte for byte.
//! A tool call is handled instead: it waits for its resources, is checked against what its session has read, is
//! verified against the server, and only then is sent.

mod call;
mod claims;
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
mod retries;
mod snapshot;
pub mod stdio;
mod tasks;
mod tools;
mod transport;
mod unchecked;
mod verify;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use self::call::Call;
use self::handler::LingeringWrite;
use self::locks::{LockGuard, Locks};
use self::memory::Memory;
use self::message::{Id, Inbound, Outgoing};
pub use self::recorder::{Notifier, Outputs, Recorder};
use self::retries::Retries;
use self::tools::Tools;
use self::transport::{ClientSignals, Transport};
use crate::analysis::meaning::Manifest;
use crate::analysis::trace::{Name, Origin};

/// Requests in flight may take this much together. Each counts as at least [`SMALLEST_SHARE`], so 4,096 fit.
const CAPACITY_BYTES: usize = 256 << 20;
const SMALLEST_SHARE: usize = 64 << 10;
const TOO_MANY_CALLS: &str = "too many calls are waiting for the server; try again shortly";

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
    /// How long the server may take over a call.
    pub timeout: Duration,
    pub service: Name,
}

pub struct Gate {
    settings: Settings,
    origin: Arc<Origin>,
    tools: Tools,
    locks: Locks,
    memory: Mutex<Memory>,
    retries: Mutex<Retries>,
    capacity: Arc<Semaphore>,
    in_flight: Mutex<HashMap<(Name, Id), CancellationToken>>,
    recorder: Recorder,
}

enum Admission {
    /// Send it on as it is.
    Pass,
    /// The same, for a handshake.
    Initialize,
    /// The same, for a cancellation. The call that it names should hear of it before the next is admitted.
    Cancellation,
    /// Send back an error instead, for this reason.
    Reject(Option<Id>, String),
    /// Give it to [`Gate::handle`].
    Watch(Box<TrackedRequest>),
}

/// A request whose response the gate needs to see.
struct TrackedRequest {
    session: Name,
    request: Outgoing,
    client: ClientSignals,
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
            retries: Mutex::default(),
            capacity: Arc::new(Semaphore::new(CAPACITY_BYTES)),
            in_flight: Mutex::default(),
            settings,
            recorder,
        }
    }

    /// It does not wait, so calls join the lock queue in the order in which they arrive.
    fn admit(&self, session: &Name, bytes: &Bytes) -> Admission {
        let (request, params) = match Inbound::read(bytes) {
            Inbound::Call(request, params) => (request, Some(*params)),
            Inbound::List(request) => (request, None),
            Inbound::Unreadable(id, why) => return self.reject(id, why),
            Inbound::Cancellation(id) => {
                lock(&self.in_flight).get(&(session.clone(), id)).into_iter().for_each(CancellationToken::cancel);
                return Admission::Cancellation;
            }
            Inbound::Initialize => return Admission::Initialize,
            Inbound::Other => return Admission::Pass,
        };
        let share = u32::try_from(bytes.len().max(SMALLEST_SHARE)).unwrap_or(u32::MAX);
        let Ok(capacity) = self.capacity.clone().try_acquire_many_owned(share) else {
            return self.reject(Some(request.id), TOO_MANY_CALLS.into());
        };
        let client = ClientSignals::new();
        lock(&self.in_flight).insert((session.clone(), request.id.clone()), client.cancelled.clone());
        let call = params.map(|params| {
            let issued = lock(&self.memory).issue(session);
            (Call::new(params, session, issued, &self.origin), self.locks.join())
        });
        Admission::Watch(Box::new(TrackedRequest { session: session.clone(), request, client, capacity, call }))
    }

    fn reject(&self, id: Option<Id>, why: String) -> Admission {
        tracing::warn!("a request could not be checked: {why}");
        match self.settings.mode {
            Mode::Enforce => Admission::Reject(id, why),
            Mode::Observe => Admission::Pass,
        }
    }

    async fn handle(&self, tracked: TrackedRequest, transport: &impl Transport) -> Option<LingeringWrite> {
        let TrackedRequest { session, request, client, capacity, call } = tracked;
        let key = (session, request.id.clone());
        let Some((call, guard)) = call else {
            let limit = (self.settings.mode == Mode::Enforce).then_some(self.settings.timeout);
            client.cancelled.run_until_cancelled(self.tools.relay_list(transport, &request, limit)).await;
            lock(&self.in_flight).remove(&key);
            return None;
        };
        let (finished, lingering) = handler::handle_call(self, transport, &client, call, guard, request).await;
        self.recorder.record(finished, capacity);
        lock(&self.in_flight).remove(&key);
        lingering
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
