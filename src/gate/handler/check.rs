//! All that happens before a call is sent.

use std::sync::Arc;

use serde_json::value::to_raw_value;
use tokio::time::timeout;

use super::CallHandler;
use crate::analysis::trace::Payload;
use crate::gate::call::{self, ReadRequest};
use crate::gate::lock;
use crate::gate::refusal::{self, Reason, Refusal};
use crate::gate::retries::{Attempt, Fingerprint, PendingGuard};
use crate::gate::transport::Transport;
use crate::gate::unchecked::Unchecked;
use crate::gate::verify::{Verdict, Write, missing_version};

/// A call may wait out one that hangs, but not a queue of them.
const TIMEOUTS_TO_WAIT: u32 = 2;

const STILL_PENDING: &str = "It has not been answered yet, so wait for its result.";

impl<T: Transport> CallHandler<'_, T> {
    /// Waits for the call's resources, and checks each write. Returns the reads to make after it.
    pub(super) async fn lock_and_verify(&mut self) -> Result<Vec<Arc<ReadRequest>>, Refusal> {
        let limit = self.gate.settings.timeout;
        self.gate.tools.ensure_listed(self.transport, &self.call, limit).await;
        self.claim()?;
        self.check_duplicate()?;
        if self.actions.held {
            if timeout(limit * TIMEOUTS_TO_WAIT, self.guard.wait()).await.is_err() {
                return Err(Refusal::new(Reason::Busy, &self.resource_name(), String::new()));
            }
            self.refresh_known();
            self.check_duplicate()?;
        }
        self.fill_in_version();

        let (mut read_backs, mut warnings, mut unchecked) = (Vec::new(), Vec::new(), self.actions.unchecked);
        for (access, known) in self.mutations().iter().zip(&self.known) {
            let clearance = Write { gate: self.gate, call: &self.call, access, known }.verify(self.transport).await?;
            read_backs.extend(clearance.read_back);
            warnings.extend(clearance.warning.map(|warning| (warning, known.synced_at)));
            unchecked = unchecked.or(clearance.unchecked);
        }
        self.warn_once(warnings)?;
        self.actions.unchecked = unchecked;
        read_backs.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Ok(read_backs)
    }

    /// Notes what `enforce` would have done, as far as that can be told without the server.
    pub(super) fn check_without_enforcing(&mut self) {
        let mut refusal = self.claim().and_then(|()| self.check_duplicate()).err();
        let (mut would_probe, mut filled_version, mut unchecked) = (false, false, self.actions.unchecked);
        for (access, known) in self.mutations().iter().zip(&self.known) {
            let mut access = access.clone();
            if let Some(version) = missing_version(&access, known).map(|(_, version)| version.into()) {
                (access.version, filled_version) = (Some(Box::new(version)), true);
            }
            match (Write { gate: self.gate, call: &self.call, access: &access, known }).check_offline() {
                Verdict::Allowed => {}
                Verdict::Refused(refused) => refusal = refusal.or(Some(refused)),
                Verdict::AllowedIfNew(..) => would_probe = true,
                Verdict::NoReader => unchecked = Some(Unchecked::NoReader),
            }
        }
        self.actions.refusal = refusal;
        self.actions.would_probe = would_probe;
        self.actions.filled_version = filled_version;
        self.actions.unchecked = unchecked;
    }

    /// Claims the call's resources, and notes what its agent knows of them.
    fn claim(&mut self) -> Result<(), Refusal> {
        let record = &self.call.record;
        let mut catalogue = self.gate.tools.catalogue();
        catalogue.meet(record);
        let (accesses, coverage) = catalogue.interpret(record);
        drop(catalogue);
        self.guard.claim(&accesses);
        self.actions.held = !self.guard.is_granted();

        let writes: Vec<_> = accesses.iter().filter(|access| access.is_mutation()).collect();
        self.known = writes.iter().map(|write| lock(&self.gate.memory).recall(write)).collect();
        let cumulative = writes.iter().copied().find(|write| !write.is_replace());
        if cumulative.is_some() || coverage.may_write_elsewhere {
            self.attempt = Some(Attempt::of(record, cumulative));
        }
        if let Some(limit) = coverage.exceeded {
            return Err(Refusal::new(Reason::OverLimit, &record.tool, limit.to_string()));
        }
        self.actions.unchecked = coverage.may_write_elsewhere.then_some(Unchecked::UnknownEffect);
        Ok(())
    }

    /// Adds what its session did while it waited. The agent had not seen that, so what it knew before stays.
    fn refresh_known(&mut self) {
        let latest = Vec::from_iter(self.mutations().iter().map(|write| lock(&self.gate.memory).recall(write)));
        for (known, latest) in self.known.iter_mut().zip(latest) {
            known.records.extend(latest.records);
            known.snapshot = known.snapshot.take().or(latest.snapshot);
            known.synced_at = known.synced_at.or(latest.synced_at);
        }
    }

    /// Refuses, once, the repeat of a call that is still unanswered or may have taken effect.
    fn check_duplicate(&mut self) -> Result<(), Refusal> {
        let Some(attempt) = self.attempt else { return Ok(()) };
        let (gate, session, issued) = (self.gate, &self.call.record.session, self.call.record.decided.nanos);
        let mut retries = lock(&gate.retries);
        let was_warned =
            |since| retries.warned_at(session, attempt.fingerprint).is_some_and(|at| since < at && at < issued);
        let has_read = |since| {
            let mut reads =
                self.known.iter().flat_map(|known| &known.records).filter(|record| record.access.saw_state());
            reads.any(|read| since < read.call.during.start && read.call.during.end < issued)
        };
        let unsettled = retries.unsettled_since(attempt, gate.settings.manifest.duplicate_window);
        let doubles_unsettled = unsettled.is_some_and(|sent| !was_warned(sent) && !has_read(sent));
        // No read settles a call that is still running. One that its client gave up is judged as unsettled.
        let pending =
            retries.pending_since(attempt, session).filter(|&since| unsettled.is_none_or(|sent| sent < since));
        let doubles_pending = self.pending.is_none() && pending.is_some_and(|since| !was_warned(since));
        if !doubles_unsettled && !doubles_pending {
            if self.pending.is_none() {
                retries.mark_pending(attempt, session, issued);
                self.pending = Some(PendingGuard { retries: &gate.retries, fingerprint: attempt.fingerprint, issued });
            }
            return Ok(());
        }
        retries.warn(session, attempt.fingerprint);
        drop(retries);

        let mut refusal = match self.mutations().iter().zip(&self.known).next() {
            Some((access, known)) => {
                Write { gate: self.gate, call: &self.call, access, known }.refusal(Reason::Duplicate, String::new())
            }
            None => Refusal::new(Reason::Duplicate, &self.call.record.tool, String::new()),
        };
        if refusal.read.is_none() {
            let related = self.gate.tools.catalogue().related_read(&self.call.record);
            refusal.read = related.as_ref().map(refusal::name_paired);
        }
        if doubles_pending {
            refusal.detail = STILL_PENDING.to_owned();
        }
        Err(Refusal { may_repeat: true, ..refusal })
    }

    /// Refuses with the first warning, unless the agent has had them. Each comes with the time of the agent's read.
    fn warn_once(&mut self, mut warnings: Vec<(Refusal, Option<i64>)>) -> Result<(), Refusal> {
        if warnings.is_empty() {
            return Ok(());
        }
        let record = &self.call.record;
        let resources = warnings.iter().map(|(warning, _)| warning.resource.as_str());
        let about = Fingerprint::of(resources.chain([&*record.tool]));
        let mut retries = lock(&self.gate.retries);
        let window = self.gate.settings.manifest.staleness_window;
        let warned_at = retries
            .warned_at(&record.session, about)
            .filter(|&at| at < record.decided.nanos && call::is_within(at, window));
        let Some(warned_at) = warned_at else {
            retries.warn(&record.session, about);
            return Err(warnings.swap_remove(0).0);
        };
        for (warning, read_at) in warnings {
            let has_read_since = read_at.is_some_and(|at| at > warned_at);
            if !warning.may_repeat && !has_read_since {
                return Err(warning);
            }
        }
        self.heeded_warning = Some(about);
        Ok(())
    }

    fn fill_in_version(&mut self) -> Option<()> {
        let known =
            self.known.first().filter(|known| known.snapshot.as_ref().is_some_and(|it| it.version.is_some()))?;
        let write = self.mutations().into_iter().next()?.detached();
        let (keys, version) = missing_version(&write, known)?;
        let arguments = self.request.set_argument(&keys, &to_raw_value(version).ok()?)?;
        self.call.record.args = Payload::of(&arguments);
        self.request.headers = self.gate.tools.headers(&self.call);
        self.actions.filled_version = true;
        Some(())
    }

    fn resource_name(&self) -> String {
        let first = self.gate.tools.accesses(&self.call.record).into_iter().next();
        first.map_or_else(|| self.call.record.tool.to_string(), |access| access.resource.name.into())
    }
}
