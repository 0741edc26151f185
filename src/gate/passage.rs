//! One tool call's way through the gate.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::to_raw_value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::call::{self, Call, Repeat};
use super::link::{Ending, Link, Lost};
use super::locks::Place;
use super::memory::Knowledge;
use super::message::{self, Outgoing, Reply};
use super::refusal::Refusal;
use super::verify::{Verdict, Write, missing_version};
use super::witness::{Acts, Event};
use super::{Gate, Mode, judge, lock};
use crate::manifest::Access;

/// A server sends no response to a cancelled call, but may be a moment from finishing it.
const GRACE_AFTER_CANCELLING: Duration = Duration::from_secs(1);

struct Passage<'a, L> {
    gate: &'a Gate,
    link: &'a L,
    call: Call,
    place: Place,
    request: Outgoing,
    /// What the agent knew of each resource that the call changes.
    known: Vec<Knowledge>,
    /// The gate limits the time of a call only if others may be waiting for it.
    holds_resources: bool,
    acts: Acts,
}

pub(super) async fn conduct(
    gate: &Gate,
    link: &impl Link,
    call: Call,
    place: Place,
    request: Outgoing,
    cancelled: &CancellationToken,
) -> (Ending, Event) {
    let mut passage =
        Passage { gate, link, call, place, request, known: Vec::new(), holds_resources: false, acts: Acts::default() };
    let ending = match gate.settings.mode {
        Mode::Enforce => passage.enforce(cancelled).await,
        Mode::Observe => passage.observe(cancelled).await,
    };
    let Passage { call, acts, .. } = passage;
    lock(&gate.memory).end_turn(&call.record.session);
    (ending, Event { call, acts })
}

impl<L: Link> Passage<'_, L> {
    async fn enforce(&mut self, cancelled: &CancellationToken) -> Ending {
        let rereads = match cancelled.run_until_cancelled(self.clear()).await {
            Some(Ok(rereads)) => rereads,
            Some(Err(refusal)) => {
                let answer = message::tool_error(&self.request.id, &self.call.meta, &refusal.to_string());
                self.call.finish(call::now(), Reply::Error(format!("racemark gate: {}", refusal.reason.name())));
                self.acts.refusal = Some(refusal);
                return Ending::Answer(answer);
            }
            None => {
                self.call.finish(call::now(), Reply::Error("withdrawn by the client before it was sent".into()));
                return Ending::Silence;
            }
        };
        let (ending, succeeded) = self.send(cancelled, rereads.is_empty()).await;
        for read in rereads.iter().filter(|_| succeeded) {
            // If it fails, the next write is compared with the older state, and so asks for a read.
            if let Ok(Some(errand)) =
                self.gate.tools.read(self.link, &self.call, read, self.gate.settings.timeout).await
            {
                let accesses = self.gate.tools.catalogue().accesses(&errand.record);
                lock(&self.gate.memory).remember(&errand, &accesses);
            }
        }
        ending
    }

    /// Waits for the call's resources, and checks each write. Returns the reads to make after it.
    async fn clear(&mut self) -> Result<Vec<Arc<Repeat>>, Refusal> {
        self.gate.tools.look_up(self.link, &self.call).await;
        self.holds_resources = self.claim();
        if self.acts.held {
            self.place.wait().await;
            self.catch_up();
        }
        self.fill_in_version();
        let mut rereads = Vec::new();
        for (access, known) in self.mutations().iter().zip(&self.known) {
            rereads.extend(Write { gate: self.gate, call: &self.call, access, known }.verify(self.link).await?);
        }
        rereads.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Ok(rereads)
    }

    async fn observe(&mut self, cancelled: &CancellationToken) -> Ending {
        self.claim();
        let mutations = self.mutations();
        let (mut refusal, mut would_probe, mut filled_version) = (None, false, false);
        for (access, known) in mutations.iter().zip(&self.known) {
            let mut access = access.clone();
            if let Some(version) = missing_version(&access, known).map(|(_, version)| version.into()) {
                (access.version, filled_version) = (Some(version), true);
            }
            match (Write { gate: self.gate, call: &self.call, access: &access, known }).judge() {
                Verdict::Allowed => {}
                Verdict::Refused(refused) => refusal = refusal.or(Some(refused)),
                Verdict::AllowedIfNew(..) => would_probe = true,
            }
        }
        self.acts = Acts { refusal, would_probe, filled_version, ..std::mem::take(&mut self.acts) };
        self.send(cancelled, true).await.0
    }

    /// Claims the call's resources, and notes what its agent knows of them. Returns whether it has any.
    fn claim(&mut self) -> bool {
        let mut catalogue = self.gate.tools.catalogue();
        catalogue.meet(&self.call.record);
        let accesses = catalogue.accesses(&self.call.record);
        self.place.claim(&accesses);
        self.acts.held = !self.place.is_free();
        let mut memory = lock(&self.gate.memory);
        self.known = accesses.iter().filter(|access| access.is_mutation()).map(|write| memory.recall(write)).collect();
        !accesses.is_empty()
    }

    /// Adds what its session did while it waited. The agent had not seen that, so an earlier look stays.
    fn catch_up(&mut self) {
        let latest = Vec::from_iter(self.mutations().iter().map(|write| lock(&self.gate.memory).recall(write)));
        for (known, latest) in self.known.iter_mut().zip(latest) {
            known.footprints.extend(latest.footprints);
            known.look = known.look.take().or(latest.look);
        }
    }

    fn fill_in_version(&mut self) -> Option<()> {
        let known = self.known.first().filter(|known| known.look.as_ref().is_some_and(|it| it.version.is_some()))?;
        let write = self.mutations().into_iter().next()?.detached();
        let (keys, version) = missing_version(&write, known)?;
        self.call.record.args.value = self.request.set_argument(&keys, &to_raw_value(version).ok()?)?;
        self.request.headers = self.gate.tools.headers(&self.call);
        self.acts.filled_version = true;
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
    async fn send(&mut self, cancelled: &CancellationToken, is_last: bool) -> (Ending, bool) {
        let (Self { gate, link, request, .. }, sent) = (&*self, call::now());
        let limit = gate.settings.timeout;
        let withdrawn = async {
            cancelled.cancelled().await;
            sleep(GRACE_AFTER_CANCELLING).await;
        };
        let response = tokio::select! {
            biased;
            response = link.forward(request) => Some(response),
            () = withdrawn => None,
            () = sleep(limit), if self.holds_resources => {
                link.give_up(&request.id);
                Some(Err(Lost::TimedOut(limit)))
            }
        };
        let (reply, ending) = match response {
            Some(Ok(response)) if is_last && link.deliver_early(&response).await => {
                (Reply::read(&response), Ending::Silence)
            }
            Some(Ok(response)) => (Reply::read(&response), Ending::Relay(response)),
            Some(Err(lost)) => {
                let text =
                    format!("racemark gate: {lost}. The call may have taken effect, so read before you repeat it.");
                let answer = message::tool_error(&request.id, &self.call.meta, &text);
                (Reply::Error(format!("no response: {lost}")), Ending::Answer(answer))
            }
            None => (Reply::Error("cancelled".into()), Ending::Silence),
        };
        self.call.finish(sent, reply);

        let accesses = self.gate.tools.catalogue().accesses(&self.call.record);
        if self.gate.witness.counts_writes() {
            let known: Vec<_> = self.known.iter().flat_map(|known| &known.footprints).cloned().collect();
            self.acts.facts = judge::facts(&self.gate.settings.manifest, &known, &accesses);
        }
        lock(&self.gate.memory).remember(&self.call, &accesses);
        (ending, accesses.iter().all(Access::is_ok))
    }
}
