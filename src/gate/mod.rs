//! A proxy in front of an MCP server, which stops the races that the detector finds.
//!
//! A transport offers each of the client's messages to [`Gate::admit`]. Nearly all are then relayed byte for byte.
//! A tool call is conducted instead: it waits for its resources, is judged on what its session has read, is
//! verified against the server, and only then is sent.

mod call;
mod errands;
pub mod http;
mod judge;
mod lines;
mod link;
mod locks;
mod look;
mod memory;
mod message;
mod mirror;
mod passage;
mod refusal;
pub mod stdio;
mod verify;
mod witness;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use self::call::Call;
use self::errands::Tools;
use self::link::{Ending, Link};
use self::locks::{Locks, Place};
use self::memory::Memory;
use self::message::{Id, Inbound, Outgoing};
pub use self::witness::{Notifier, Outlets, Witness};
use crate::manifest::Manifest;
use crate::trace::{Name, Origin};

/// Requests in hand may take this much together. Each counts as at least [`SMALLEST_SHARE`], so 4,096 fit.
const ROOM_BYTES: usize = 256 << 20;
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
    room: Arc<Semaphore>,
    in_hand: Mutex<HashMap<(Name, Id), CancellationToken>>,
    witness: Witness,
}

enum Admission {
    /// Send it on as it is.
    Pass,
    /// Send this back instead.
    Answer(Bytes),
    /// Give it to [`Gate::conduct`].
    Watch(Box<Ticket>),
}

/// A request whose response the gate needs to see.
struct Ticket {
    session: Name,
    request: Outgoing,
    cancelled: CancellationToken,
    room: OwnedSemaphorePermit,
    /// `None` for `tools/list`.
    call: Option<(Call, Place)>,
}

impl Gate {
    pub fn new(settings: Settings, witness: Witness) -> Self {
        Self {
            origin: Arc::new(Origin { service: Some(settings.service.clone()), ..Origin::default() }),
            tools: Tools::new(settings.manifest.clone()),
            locks: Locks::default(),
            memory: Mutex::default(),
            room: Arc::new(Semaphore::new(ROOM_BYTES)),
            in_hand: Mutex::default(),
            settings,
            witness,
        }
    }

    /// It does not wait, so calls take their places in the order in which they arrive.
    fn admit(&self, session: &Name, bytes: &Bytes) -> Admission {
        let (request, params) = match Inbound::read(bytes) {
            Inbound::Call(request, params) => (request, Some(params)),
            Inbound::List(request) => (request, None),
            Inbound::Unreadable(id, why) => return self.turn_away(&id, &why),
            Inbound::Cancellation(id) => {
                lock(&self.in_hand).get(&(session.clone(), id)).into_iter().for_each(CancellationToken::cancel);
                return Admission::Pass;
            }
            Inbound::Other => return Admission::Pass,
        };
        let share = u32::try_from(bytes.len().max(SMALLEST_SHARE)).unwrap_or(u32::MAX);
        let Ok(room) = self.room.clone().try_acquire_many_owned(share) else {
            return self.turn_away(&request.id, "too many calls are waiting for the server; try again shortly");
        };
        let cancelled = CancellationToken::new();
        lock(&self.in_hand).insert((session.clone(), request.id.clone()), cancelled.clone());
        let call = params.map(|params| {
            let issued = lock(&self.memory).issue(session);
            (Call::new(params, session, issued, &self.origin), self.locks.join())
        });
        Admission::Watch(Box::new(Ticket { session: session.clone(), request, cancelled, room, call }))
    }

    fn turn_away(&self, id: &Id, why: &str) -> Admission {
        tracing::warn!("a request could not be checked: {why}");
        match self.settings.mode {
            Mode::Enforce => Admission::Answer(message::protocol_error(id, why)),
            Mode::Observe => Admission::Pass,
        }
    }

    async fn conduct(&self, ticket: Ticket, link: &impl Link) -> Ending {
        let Ticket { session, request, cancelled, room, call } = ticket;
        let key = (session, request.id.clone());
        let ending = match call {
            Some((call, place)) => {
                let (ending, event) = passage::conduct(self, link, call, place, request, &cancelled).await;
                self.witness.tell(event, room);
                ending
            }
            None => cancelled.run_until_cancelled(self.tools.overhear(link, &request)).await.unwrap_or(Ending::Silence),
        };
        lock(&self.in_hand).remove(&key);
        ending
    }

    /// Waits, for a few seconds at most, until all that has happened is recorded and sent.
    pub async fn flush(&self) {
        self.witness.flush().await;
    }
}

/// No holder leaves its data half changed, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
