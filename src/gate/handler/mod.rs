//! Handles one tool call: locks its resources, checks it, sends it and learns from its result.

mod check;
mod send;

use tokio::time::Instant;

use super::call::{self, Call};
use super::locks::LockGuard;
use super::memory::KnownState;
use super::message::{self, Outgoing, Reply};
use super::recorder::{Actions, FinishedCall};
use super::refusal::{Reason, Refusal};
use super::retries::{Attempt, Fingerprint, PendingGuard};
use super::transport::{ClientSignals, Delivery, Transport};
use super::{Gate, Mode, lock};
use crate::analysis::meaning::Access;

const CONNECTION_HINT: &str = "\nThe gate knows this client only by its connection. If it opens a new one for each \
                               call, its operator must add ?session=NAME to its URL.";

struct CallHandler<'a, T> {
    gate: &'a Gate,
    transport: &'a T,
    client: &'a ClientSignals,
    call: Call,
    guard: LockGuard,
    request: Outgoing,
    /// What the agent knew of each resource that the call changes.
    known: Vec<KnownState>,
    /// Set if running it twice would take effect twice.
    attempt: Option<Attempt>,
    /// Held while a repeat of it would be a duplicate.
    pending: Option<PendingGuard<'a>>,
    /// The warning that lets it pass, which is spent once it has run.
    heeded_warning: Option<Fingerprint>,
    /// Set if the server may still be running it after it has ended here.
    hold_until: Option<Instant>,
    actions: Actions,
}

/// The locks of a write that the server may still be running, and when to free them.
#[must_use]
pub(super) struct LingeringWrite(LockGuard, Instant);

impl LingeringWrite {
    pub async fn hold(self) {
        self.0.admit_reads();
        tokio::time::sleep_until(self.1).await;
    }
}

/// By the time it returns, the client has whatever response it will get.
pub(super) async fn handle_call(
    gate: &Gate,
    transport: &impl Transport,
    client: &ClientSignals,
    call: Call,
    guard: LockGuard,
    request: Outgoing,
) -> (FinishedCall, Option<LingeringWrite>) {
    let mut handler = CallHandler {
        gate,
        transport,
        client,
        call,
        guard,
        request,
        known: Vec::new(),
        attempt: None,
        pending: None,
        heeded_warning: None,
        hold_until: None,
        actions: Actions::default(),
    };
    let delivery = match gate.settings.mode {
        Mode::Enforce => handler.enforce().await,
        Mode::Observe => {
            handler.check_without_enforcing();
            handler.send(&[]).await
        }
    };
    handler.pending = None;
    let CallHandler { call, guard, hold_until, actions, .. } = handler;
    // A client that is slow to take its response must not hold up others.
    let lingering = hold_until.map(|deadline| LingeringWrite(guard, deadline));
    if let Some(delivery) = delivery {
        deliver(gate, transport, &call, delivery).await;
    }
    (FinishedCall { call, actions }, lingering)
}

async fn deliver(gate: &Gate, transport: &impl Transport, call: &Call, delivery: Delivery) {
    lock(&gate.memory).end_turn(&call.record.session);
    transport.deliver(delivery).await;
}

impl<T: Transport> CallHandler<'_, T> {
    /// Returns what is still to be delivered.
    async fn enforce(&mut self) -> Option<Delivery> {
        let client = self.client;
        match client.cancelled.run_until_cancelled(self.lock_and_verify()).await {
            Some(Ok(read_backs)) => self.send(&read_backs).await,
            Some(Err(refusal)) => Some(self.refuse(refusal)),
            None => {
                self.call.finish(call::now(), Reply::Error("withdrawn by the client before it was sent".into()));
                None
            }
        }
    }

    fn refuse(&mut self, refusal: Refusal) -> Delivery {
        let mut text = refusal.to_string();
        let relies_on_session = refusal.reason == Reason::WriteWithoutRead || refusal.may_repeat;
        if relies_on_session && self.transport.is_known_by_connection() {
            text.push_str(CONNECTION_HINT);
        }
        self.call.finish(call::now(), Reply::Error(format!("racemark gate: {}", refusal.reason.name())));
        self.spend_reads();
        (self.actions.refusal, self.actions.unchecked) = (Some(refusal), None);
        Delivery::Answer(message::tool_error(&self.request.id, &self.call.meta, &text))
    }

    /// The read that a refusal asks for is then no spare one.
    fn spend_reads(&self) {
        let writes = self.mutations();
        lock(&self.gate.memory).pair_reads(&writes);
    }

    fn mutations(&self) -> Vec<Access<'_>> {
        if self.known.is_empty() {
            return Vec::new();
        }
        self.gate.tools.accesses(&self.call.record).into_iter().filter(Access::is_mutation).collect()
    }
}
