//! Whether a write may go ahead: by its version, by the detector's rules, and by what the server holds now.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::call::{self, Call, ReadRequest};
use super::memory::KnownState;
use super::refusal::{self, Reason, Refusal};
use super::snapshot::{Snapshot, State};
use super::transport::Transport;
use super::unchecked::Unchecked;
use super::{Gate, detector, lock};
use crate::analysis::detect::Kind;
use crate::analysis::meaning::{Access, CanonicalValue, Effect, Outcome, PairedRead, error_message, plain_outcome};
use crate::analysis::trace::text::one_line;

const MAX_QUOTE_CHARS: usize = 300;
const SPARE_READ: &str = "This client read it more than once and then wrote to it, perhaps for another of its agents.";

/// One resource that a call will change, and what its agent knew of it.
pub(super) struct Write<'a> {
    pub gate: &'a Gate,
    pub call: &'a Call,
    pub access: &'a Access<'a>,
    pub known: &'a KnownState,
}

/// What can be said without asking the server.
pub(super) enum Verdict {
    Allowed,
    Refused(Refusal),
    /// An upsert of something unread, which is fine if it is new.
    AllowedIfNew(Refusal, Option<PairedRead>),
    /// It needs a read, and the server offers none.
    NoReader,
}

/// A write that is not refused outright.
#[derive(Default)]
pub(super) struct Clearance {
    /// The read to repeat after the write, so that the agent's own change is not taken for another's.
    pub read_back: Option<Arc<ReadRequest>>,
    pub unchecked: Option<Unchecked>,
    /// The agent must get this once before the write passes.
    pub warning: Option<Refusal>,
}

impl Clearance {
    fn unchecked(why: Unchecked) -> Self {
        Self { unchecked: Some(why), ..Self::default() }
    }
}

/// The version to give a write that has none, and the keys that lead to its place in the arguments.
pub(super) fn missing_version<'a>(write: &'a Access, known: &'a KnownState) -> Option<(Vec<&'a str>, &'a Value)> {
    let path = write.rule.version.as_ref().filter(|_| needs_version(write) && write.version.is_none())?;
    Some((path.argument_keys()?, known.snapshot.as_ref()?.version.as_ref()?))
}

/// A guess is not enough to change a call by.
fn needs_version(write: &Access) -> bool {
    write.is_mutation()
        && !write.rule.is_inferred()
        && write.rule.version.as_ref().is_some_and(|it| it.argument_keys().is_some())
}

/// A create, a send or a delta needs no read by its nature.
fn is_guessed_blind(write: &Access) -> bool {
    write.rule.is_inferred()
        && write.rule.is_blind()
        && (write.is_replace() || matches!(write.effect, Effect::Patch(_)))
}

impl Write<'_> {
    pub fn check_offline(&self) -> Verdict {
        let Self { gate, access, known, .. } = *self;
        if let Some(refusal) = self.check_version() {
            return Verdict::Refused(refusal);
        }
        // The worst case: the resource exists, and a version that came from no read is a guess.
        let mut assumed = access.clone();
        if let Effect::Replace { overwrote } = &mut assumed.effect {
            *overwrote = access.rule.upsert;
        }
        assumed.version = assumed.version.filter(|_| !needs_version(access) || !known.records.is_empty());
        let Some(finding) = detector::check_pending_write(&gate.settings.manifest, &known.records, &assumed) else {
            return Verdict::Allowed;
        };

        // An upsert needs no read the first time, so its manifest may well name none.
        let is_sure = access.rule.upsert || gate.tools.catalogue().is_sure_of(&access.call.tool);
        if is_sure && !self.can_be_read() {
            return Verdict::NoReader;
        }
        if finding.kind == Kind::StaleWrite {
            return Verdict::Refused(self.refusal(Reason::StaleWrite, finding.expected_behavior));
        }
        let refusal = self.refusal(Reason::WriteWithoutRead, String::new());
        if access.rule.upsert { Verdict::AllowedIfNew(refusal, self.paired_read()) } else { Verdict::Refused(refusal) }
    }

    fn check_version(&self) -> Option<Refusal> {
        let Self { access, known, .. } = *self;
        let quoted = |version: &CanonicalValue| one_line(&version.to_string(), MAX_QUOTE_CHARS);
        let detail = match (access.version.as_deref(), &known.snapshot) {
            _ if !needs_version(access) => return None,
            (Some(given), Some(snapshot)) => {
                let latest = Some(CanonicalValue::from(snapshot.version.as_ref()?)).filter(|latest| latest != given)?;
                format!("It carries {}, and the read returned {}.", quoted(given), quoted(&latest))
            }
            (None, None) if access.is_replace() && !access.rule.is_blind() && !known.records.is_empty() => {
                "It carries none, and no read has returned one.".to_owned()
            }
            _ => return None,
        };
        Some(self.refusal(Reason::VersionMismatch, detail))
    }

    /// The whole check, made while holding the resource.
    pub async fn verify(&self, transport: &impl Transport) -> Result<Clearance, Refusal> {
        let access = self.access;
        match self.check_offline() {
            Verdict::Refused(refusal) => Err(refusal),
            Verdict::NoReader if access.is_replace() => {
                Ok(self.warn_first(Unchecked::NoReader, "The server has no tool that reads it.".into()))
            }
            Verdict::NoReader => Ok(Clearance::unchecked(Unchecked::NoReader)),
            Verdict::AllowedIfNew(refusal, paired) => self.verify_is_new(transport, refusal, paired).await,
            Verdict::Allowed if access.is_replace() && !access.rule.is_blind() => self.verify_replace(transport).await,
            Verdict::Allowed if is_guessed_blind(access) => Ok(Clearance::unchecked(Unchecked::GuessedBlind)),
            Verdict::Allowed => {
                let snapshot = self.repeatable_snapshot().filter(|_| access.version.is_some());
                Ok(Clearance { read_back: snapshot.map(|snapshot| snapshot.read.clone()), ..Clearance::default() })
            }
        }
    }

    async fn verify_is_new(
        &self,
        transport: &impl Transport,
        refusal: Refusal,
        paired: Option<PairedRead>,
    ) -> Result<Clearance, Refusal> {
        let Some(read) = paired.and_then(safe_request) else {
            return Ok(self.warn_first(Unchecked::NeverRead, "You have not read it, and it may already exist.".into()));
        };
        let why = match self.probe(transport, &read).await? {
            ProbeResult::State { state, .. } if state.exists() => return Err(refusal),
            ProbeResult::State { .. } => return Ok(Clearance { read_back: Some(read), ..Clearance::default() }),
            ProbeResult::Error(error) => format!("The read failed: {error}"),
            ProbeResult::NeedsInput => "The server wants input before it reads.".to_owned(),
        };
        Ok(self.warn_first(Unchecked::ReadUnavailable, format!("It may already exist. {why}")))
    }

    async fn verify_replace(&self, transport: &impl Transport) -> Result<Clearance, Refusal> {
        let mut clearance = match (self.repeatable_snapshot(), &self.known.snapshot) {
            (Some(snapshot), _) => self.compare(transport, snapshot).await?,
            (None, Some(_)) => Clearance::unchecked(Unchecked::GuessedRead),
            (None, None) => Clearance::unchecked(Unchecked::NeverRead),
        };
        if self.may_be_from_a_spare_read() {
            clearance.warning = Some(self.refusal(Reason::Changed, SPARE_READ.into()));
        }
        if needs_version(self.access) && self.access.version.is_some() {
            // The server checks the version, which covers whatever the gate could not.
            let warning = clearance.warning.filter(|warning| warning.reason == Reason::Changed);
            return Ok(Clearance { read_back: clearance.read_back, unchecked: None, warning });
        }
        let Some(last_write) = lock(&self.gate.memory).last_write(self.access) else { return Ok(clearance) };

        let missed_it = self.known.synced_at.is_some_and(|synced_at| last_write.at > synced_at);
        if missed_it && clearance.unchecked.is_some() {
            let detail = "Another call has written to it through this gate.".to_owned();
            if self.can_be_read() {
                return Err(self.refusal(Reason::Changed, detail));
            }
            return Ok(self.warn_first(Unchecked::NoReader, detail));
        }
        if last_write.is_unanswered && call::is_within(last_write.at, self.gate.settings.manifest.duplicate_window) {
            clearance.unchecked.get_or_insert(Unchecked::UnansweredWrite);
        }
        Ok(clearance)
    }

    /// No field of an MCP request says which agent made it, so only a read that follows a refusal is surely this one's.
    fn may_be_from_a_spare_read(&self) -> bool {
        let Some(read_at) = self.known.spare_read_at else { return false };
        let last_write = lock(&self.gate.memory).last_write(self.access);
        last_write.is_some_and(|write| write.at > read_at)
            && call::is_within(read_at, self.gate.settings.manifest.staleness_window)
    }

    async fn compare(&self, transport: &impl Transport, snapshot: &Snapshot) -> Result<Clearance, Refusal> {
        let (now, may_be_error) = match self.probe(transport, &snapshot.read).await? {
            ProbeResult::State { state, may_be_error } => (state, may_be_error),
            ProbeResult::Error(error) => {
                return Err(self.refusal(Reason::Unverified, format!("The read failed: {error}")));
            }
            // Only the agent can make this read, so the best check is that it does so again.
            ProbeResult::NeedsInput => {
                let warning = self.refusal(Reason::Unverified, "The server wants input before it reads.".into());
                return Ok(Clearance { warning: Some(warning), ..Clearance::unchecked(Unchecked::ReadUnavailable) });
            }
        };
        if now != snapshot.state {
            let again = self.probe(transport, &snapshot.read).await?;
            let is_noise =
                matches!(again, ProbeResult::State { state, .. } if snapshot.state.is_same_but_for_noise(&now, &state));
            if !is_noise {
                return Err(self.refusal(Reason::Changed, snapshot.state.change_to(&now)));
            }
        }
        let unchecked =
            snapshot.is_partial.then_some(Unchecked::PartialRead).or(may_be_error.then_some(Unchecked::AmbiguousRead));
        Ok(Clearance { read_back: Some(snapshot.read.clone()), unchecked, warning: None })
    }

    async fn probe(&self, transport: &impl Transport, read: &Arc<ReadRequest>) -> Result<ProbeResult, Refusal> {
        let probe = self.gate.tools.read(transport, self.call, read, self.gate.settings.timeout).await;
        let probe = probe.map_err(|error| self.refusal(Reason::Unverified, format!("The read failed: {error}.")))?;
        let Some(Call { record, .. }) = probe else { return Ok(ProbeResult::NeedsInput) };
        let accesses = self.gate.tools.accesses(&record);
        let Some(Snapshot { state, .. }) = accesses.iter().find_map(|access| Snapshot::of(access, read)) else {
            return Ok(ProbeResult::Error(one_line(&error_message(&record).unwrap_or_default(), MAX_QUOTE_CHARS)));
        };
        let is_undeclared = accesses.iter().all(|access| access.rule.failed_when.is_none());
        let may_be_error = state.exists() && is_undeclared && plain_outcome(&record) != Outcome::Ok;
        Ok(ProbeResult::State { state, may_be_error })
    }

    fn repeatable_snapshot(&self) -> Option<&Snapshot> {
        self.known.snapshot.as_ref().filter(|snapshot| snapshot.read.is_repeatable)
    }

    fn paired_read(&self) -> Option<PairedRead> {
        self.gate.tools.catalogue().paired_read(self.access)
    }

    fn can_be_read(&self) -> bool {
        self.known.snapshot.is_some() || self.paired_read().is_some()
    }

    fn warn_first(&self, why: Unchecked, detail: String) -> Clearance {
        let warning = Refusal { may_repeat: true, ..self.refusal(Reason::Unverified, detail) };
        Clearance { warning: Some(warning), ..Clearance::unchecked(why) }
    }

    pub fn refusal(&self, reason: Reason, detail: String) -> Refusal {
        let own = self.known.snapshot.as_ref().map(|snapshot| refusal::name_read(&snapshot.read));
        let read = own.or_else(|| self.paired_read().as_ref().map(refusal::name_paired));
        Refusal { read, ..Refusal::new(reason, &self.access.resource.name, detail) }
    }
}

/// What one of the gate's own reads showed.
enum ProbeResult {
    State {
        state: State,
        /// It reads like an error, though the server did not mark it as one.
        may_be_error: bool,
    },
    Error(String),
    /// The server will not run it without the client.
    NeedsInput,
}

/// `None` unless the gate may make this read unasked.
fn safe_request(paired: PairedRead) -> Option<Arc<ReadRequest>> {
    let arguments = Some(to_raw_value(&paired.arguments.filter(|_| paired.is_harmless)?).ok()?);
    Some(Arc::new(ReadRequest { tool: paired.tool.into(), arguments, task: None, is_repeatable: true }))
}
