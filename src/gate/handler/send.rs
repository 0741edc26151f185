//! Sends a call that has passed, and learns from how it ends.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{CallHandler, deliver};
use crate::analysis::meaning::{Access, Outcome, plain_outcome};
use crate::gate::call::{self, ReadRequest};
use crate::gate::claims::appends;
use crate::gate::message::{self, Reply};
use crate::gate::snapshot::contradicts;
use crate::gate::tasks::{self, Owner};
use crate::gate::transport::{Delivery, Transport, TransportError};
use crate::gate::unchecked::Unchecked;
use crate::gate::{Mode, detector, lock};

/// A server sends no response to a cancelled call, but may be a moment from finishing it.
const GRACE_AFTER_CANCELLING: Duration = Duration::from_secs(1);

impl<T: Transport> CallHandler<'_, T> {
    /// Makes `read_backs` if the call succeeds. Returns what is still to be delivered.
    pub(super) async fn send(&mut self, read_backs: &[Arc<ReadRequest>]) -> Option<Delivery> {
        let (sent, deadline) = (call::now(), Instant::now() + self.gate.settings.timeout);
        let response = self.await_response(sent, deadline).await;
        let is_seen = !self.client.abandoned.is_cancelled();
        let mut delivery = self.delivery_for(&response);
        // The client need not wait while the response is parsed.
        if T::DELIVERS_IN_PLACE && read_backs.is_empty() && response.is_ok() {
            self.deliver_now(&mut delivery).await;
        }

        let reply = match response.map(|response| Reply::read(&response)) {
            Ok(Reply::Task(task_id)) if self.is_enforcing() && self.is_worth_following() => {
                self.deliver_now(&mut delivery).await;
                let task = tasks::follow(self.transport, &task_id, &self.call.meta, Owner::Client);
                timeout_at(deadline, task).await.unwrap_or(Err(TransportError::TimedOut(self.gate.settings.timeout)))
            }
            reply => reply,
        };
        if matches!(reply, Err(TransportError::Disconnected(_))) && self.must_outlast_the_server() {
            self.hold_until = Some(deadline);
        }
        if matches!(reply, Ok(Reply::NeedsInput) | Err(TransportError::NotSent(_))) {
            self.actions.unchecked = None;
        } else if let Some(warning) = self.heeded_warning {
            lock(&self.gate.retries).forget_warning(&self.call.record.session, warning);
        }
        let reply = reply.unwrap_or_else(|error| match error {
            TransportError::NotSent(_) => Reply::Error("the gate could not reach the server".into()),
            error => Reply::Error(format!("no response: {error}")),
        });
        self.call.finish(sent, reply);

        let succeeded = self.learn(sent, is_seen);
        self.pending = None;
        if succeeded && is_seen {
            for read in read_backs {
                self.read_back(read).await;
            }
        }
        delivery
    }

    async fn await_response(&self, sent: i64, deadline: Instant) -> Result<Bytes, TransportError> {
        let given_up = async {
            self.client.abandoned.cancelled().await;
            self.mark_unsettled(sent);
            self.client.cancelled.cancelled().await;
            sleep(GRACE_AFTER_CANCELLING).await;
            if self.must_outlast_the_server() {
                self.guard.admit_reads();
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            response = self.transport.forward(&self.request) => response,
            () = given_up => Err(TransportError::Cancelled),
            () = sleep_until(deadline), if self.is_enforcing() => {
                self.transport.cancel(&self.request.id);
                Err(TransportError::TimedOut(self.gate.settings.timeout))
            }
        }
    }

    fn delivery_for(&self, response: &Result<Bytes, TransportError>) -> Option<Delivery> {
        let text = match response {
            Ok(response) => {
                // A tool of unknown effect may be no write at all, so its result stays as it is.
                let notice =
                    self.actions.unchecked.filter(|why| self.is_enforcing() && *why != Unchecked::UnknownEffect);
                let annotated = notice.and_then(|why| message::with_notice(response, why));
                return Some(Delivery::Relay(annotated.unwrap_or_else(|| response.clone())));
            }
            Err(_) if self.client.cancelled.is_cancelled() => return None,
            Err(error @ TransportError::NotSent(_)) => format!("racemark gate: {error}. Nothing was changed."),
            Err(error) => {
                format!("racemark gate: {error}. The call may have taken effect, so read before you repeat it.")
            }
        };
        Some(Delivery::Answer(message::tool_error(&self.request.id, &self.call.meta, &text)))
    }

    async fn deliver_now(&self, delivery: &mut Option<Delivery>) {
        if let Some(delivery) = delivery.take() {
            deliver(self.gate, self.transport, &self.call, delivery).await;
        }
    }

    /// Returns whether the call succeeded. Unless its result `is_seen`, its agent has learned nothing.
    fn learn(&mut self, sent: i64, is_seen: bool) -> bool {
        let (gate, record) = (self.gate, &self.call.record);
        let accesses = gate.tools.accesses(record);
        if gate.recorder.counts_writes() {
            let known: Vec<_> = self.known.iter().flat_map(|known| &known.records).cloned().collect();
            self.actions.facts = detector::facts(&gate.settings.manifest, &known, &accesses);
        }
        let outcome = || accesses.first().map_or_else(|| plain_outcome(record), |access| access.outcome);
        if self.attempt.is_some() && (!is_seen || outcome() == Outcome::Unknown) {
            self.mark_unsettled(sent);
        }
        let is_repeatable = gate.tools.catalogue().only_reads(record);
        let mut memory = lock(&gate.memory);
        if is_seen {
            memory.remember(&self.call, &accesses, is_repeatable);
            memory.pair_reads(&accesses);
        }
        memory.log_writes(&accesses);
        accesses.iter().all(Access::is_ok)
    }

    /// If it fails, or shows another writer's value, the next write meets the older snapshot, and so asks for a read.
    async fn read_back(&self, read: &ReadRequest) {
        let limit = self.gate.settings.timeout;
        let Ok(Some(probe)) = self.gate.tools.read(self.transport, &self.call, read, limit).await else { return };
        let accesses = self.gate.tools.accesses(&probe.record);
        let is_overwritten = |write: &Access| accesses.iter().any(|read| contradicts(read, write));
        if !self.mutations().iter().any(is_overwritten) {
            lock(&self.gate.memory).remember(&probe, &accesses, true);
        }
    }

    fn mark_unsettled(&self, sent: i64) {
        if let Some(attempt) = self.attempt {
            lock(&self.gate.retries).mark_unsettled(attempt, sent);
        }
    }

    /// If the server ran it late, it could overwrite the next write.
    fn must_outlast_the_server(&self) -> bool {
        self.is_enforcing() && !self.mutations().iter().all(appends)
    }

    fn is_worth_following(&self) -> bool {
        !self.gate.tools.accesses(&self.call.record).is_empty()
    }

    fn is_enforcing(&self) -> bool {
        self.gate.settings.mode == Mode::Enforce
    }
}
