//! Handles one tool call: locks its resources, checks it, sends it and learns from its result.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::to_raw_value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::call::{self, Call, ReadRequest};
use super::locks::LockGuard;
use super::memory::KnownState;
use super::message::{self, Outgoing, Reply};
use super::recorder::{Actions, FinishedCall};
use super::refusal::Refusal;
use super::transport::{Delivery, Transport, TransportError};
use super::verify::{Verdict, Write, missing_version};
use super::{Gate, Mode, detector, lock};
use crate::manifest::Access;

/// A server sends no response to a cancelled call, but may be a moment from finishing it.
const GRACE_AFTER_CANCELLING: Duration = Duration::from_secs(1);

struct CallHandler<'a, L> {
    gate: &'a Gate,
    transport: &'a L,
    call: Call,
    guard: LockGuard,
    request: Outgoing,
    /// What the agent knew of each resource that the call changes.
    known: Vec<KnownState>,
    /// The gate limits the time of a call only if others may be waiting for it.
    holds_resources: bool,
    actions: Actions,
}

pub(super) async fn handle_call(
    gate: &Gate,
    transport: &impl Transport,
    call: Call,
    guard: LockGuard,
    request: Outgoing,
    cancelled: &CancellationToken,
) -> (Delivery, FinishedCall) {
    let mut handler = CallHandler {
        gate,
        transport,
        call,
        guard,
        request,
        known: Vec::new(),
        holds_resources: false,
        actions: Actions::default(),
    };
    let delivery = match gate.settings.mode {
        Mode::Enforce => handler.enforce(cancelled).await,
        Mode::Observe => handler.observe(cancelled).await,
    };
    let CallHandler { call, actions, .. } = handler;
    lock(&gate.memory).end_turn(&call.record.session);
    (delivery, FinishedCall { call, actions })
}

impl<L: Transport> CallHandler<'_, L> {
    async fn enforce(&mut self, cancelled: &CancellationToken) -> Delivery {
        let rereads = match cancelled.run_until_cancelled(self.lock_and_verify()).await {
            Some(Ok(rereads)) => rereads,
            Some(Err(refusal)) => {
                let answer = message::tool_error(&self.request.id, &self.call.meta, &refusal.to_string());
                self.call.finish(call::now(), Reply::Error(format!("racemark gate: {}", refusal.reason.name())));
                self.actions.refusal = Some(refusal);
                return Delivery::Answer(answer);
            }
            None => {
                self.call.finish(call::now(), Reply::Error("withdrawn by the client before it was sent".into()));
                return Delivery::Nothing;
            }
        };
        let (delivery, succeeded) = self.send(cancelled, rereads.is_empty()).await;
        for read in rereads.iter().filter(|_| succeeded) {
            // If it fails, the next write is compared with the older state, and so asks for a read.
            if let Ok(Some(probe)) =
                self.gate.tools.read(self.transport, &self.call, read, self.gate.settings.timeout).await
            {
                let accesses = self.gate.tools.catalogue().accesses(&probe.record);
                lock(&self.gate.memory).remember(&probe, &accesses);
            }
        }
        delivery
    }

    /// Waits for the call's resources, and checks each write. Returns the reads to make after it.
    async fn lock_and_verify(&mut self) -> Result<Vec<Arc<ReadRequest>>, Refusal> {
        self.gate.tools.ensure_listed(self.transport, &self.call).await;
        self.holds_resources = self.claim();
        if self.actions.held {
            self.guard.wait().await;
            self.refresh_known();
        }
        self.fill_in_version();
        let mut rereads = Vec::new();
        for (access, known) in self.mutations().iter().zip(&self.known) {
            rereads.extend(Write { gate: self.gate, call: &self.call, access, known }.verify(self.transport).await?);
        }
        rereads.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Ok(rereads)
    }

    async fn observe(&mut self, cancelled: &CancellationToken) -> Delivery {
        self.claim();
        let mutations = self.mutations();
        let (mut refusal, mut would_probe, mut filled_version) = (None, false, false);
        for (access, known) in mutations.iter().zip(&self.known) {
            let mut access = access.clone();
            if let Some(version) = missing_version(&access, known).map(|(_, version)| version.into()) {
                (access.version, filled_version) = (Some(version), true);
            }
            match (Write { gate: self.gate, call: &self.call, access: &access, known }).check_offline() {
                Verdict::Allowed => {}
                Verdict::Refused(refused) => refusal = refusal.or(Some(refused)),
                Verdict::AllowedIfNew(..) => would_probe = true,
            }
        }
        self.actions = Actions { refusal, would_probe, filled_version, ..std::mem::take(&mut self.actions) };
        self.send(cancelled, true).await.0
    }

    /// Claims the call's resources, and notes what its agent knows of them. Returns whether it has any.
    fn claim(&mut self) -> bool {
        let mut catalogue = self.gate.tools.catalogue();
        catalogue.meet(&self.call.record);
        let accesses = catalogue.accesses(&self.call.record);
        self.guard.claim(&accesses);
        self.actions.held = !self.guard.is_free();
        let mut memory = lock(&self.gate.memory);
        self.known = accesses.iter().filter(|access| access.is_mutation()).map(|write| memory.recall(write)).collect();
        !accesses.is_empty()
    }

    /// Adds what its session did while it waited. The agent had not seen that, so an earlier snapshot stays.
    fn refresh_known(&mut self) {
        let latest = Vec::from_iter(self.mutations().iter().map(|write| lock(&self.gate.memory).recall(write)));
        for (known, latest) in self.known.iter_mut().zip(latest) {
            known.records.extend(latest.records);
            known.snapshot = known.snapshot.take().or(latest.snapshot);
        }
    }

    fn fill_in_version(&mut self) -> Option<()> {
        let known =
            self.known.first().filter(|known| known.snapshot.as_ref().is_some_and(|it| it.version.is_some()))?;
        let write = self.mutations().into_iter().next()?.detached();
        let (keys, version) = missing_version(&write, known)?;
        self.call.record.args.value = self.request.set_argument(&keys, &to_raw_value(version).ok()?)?;
        self.request.headers = self.gate.tools.headers(&self.call);
        self.actions.filled_version = true;
        Some(())
    }

    fn mutations(&self) -> Vec<Access<'_>> {
        if self.known.is_empty() {
            return Vec::new();
        }
        let accesses = self.gate.tools.catalogue().accesses(&self.call.record);
        accesses.into_iter().filter(Access::is_mutation).collect()
    }

    /// Sends the call and learns from its end. Returns also whether it succeeded.
    ///
    /// If it `is_last`, with no read to follow, the client need not wait while the response is parsed.
    async fn send(&mut self, cancelled: &CancellationToken, is_last: bool) -> (Delivery, bool) {
        let (Self { gate, transport, request, .. }, sent) = (&*self, call::now());
        let limit = gate.settings.timeout;
        let withdrawn = async {
            cancelled.cancelled().await;
            sleep(GRACE_AFTER_CANCELLING).await;
        };
        let response = tokio::select! {
            biased;
            response = transport.forward(request) => Some(response),
            () = withdrawn => None,
            () = sleep(limit), if self.holds_resources => {
                transport.cancel(&request.id);
                Some(Err(TransportError::TimedOut(limit)))
            }
        };
        let (reply, delivery) = match response {
            Some(Ok(response)) if is_last && transport.deliver_early(&response).await => {
                (Reply::read(&response), Delivery::Nothing)
            }
            Some(Ok(response)) => (Reply::read(&response), Delivery::Relay(response)),
            Some(Err(error)) => {
                let text =
                    format!("racemark gate: {error}. The call may have taken effect, so read before you repeat it.");
                let answer = message::tool_error(&request.id, &self.call.meta, &text);
                (Reply::Error(format!("no response: {error}")), Delivery::Answer(answer))
            }
            None => (Reply::Error("cancelled".into()), Delivery::Nothing),
        };
        self.call.finish(sent, reply);

        let accesses = self.gate.tools.catalogue().accesses(&self.call.record);
        if self.gate.recorder.counts_writes() {
            let known: Vec<_> = self.known.iter().flat_map(|known| &known.records).cloned().collect();
            self.actions.facts = detector::facts(&self.gate.settings.manifest, &known, &accesses);
        }
        lock(&self.gate.memory).remember(&self.call, &accesses);
        (delivery, accesses.iter().all(Access::is_ok))
    }
}
