//! Whether a write may go ahead: by its version, by the detector's rules, and by what the server holds now.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::call::{Call, ReadRequest};
use super::memory::KnownState;
use super::refusal::{self, Reason, Refusal};
use super::snapshot::{Snapshot, State};
use super::transport::Transport;
use super::{Gate, detector};
use crate::detect::Kind;
use crate::manifest::{Access, Datum, Effect, PairedRead, error_message};
use crate::trace::text::one_line;

const MAX_QUOTE_CHARS: usize = 300;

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
}

/// The version to give a write that has none, and the keys that lead to its place in the arguments.
pub(super) fn missing_version<'a>(write: &'a Access, known: &'a KnownState) -> Option<(Vec<&'a str>, &'a Value)> {
    let path = write.rule.version.as_ref().filter(|_| needs_version(write) && write.version.is_none())?;
    Some((path.argument_keys()?, known.snapshot.as_ref()?.version.as_ref()?))
}

/// A guess is not enough to change a call by.
fn needs_version(write: &Access) -> bool {
    write.is_mutation()
        && !write.rule.inferred
        && write.rule.version.as_ref().is_some_and(|it| it.argument_keys().is_some())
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
        if finding.kind == Kind::StaleWrite {
            return Verdict::Refused(self.refusal(Reason::StaleWrite, finding.expected_behavior));
        }

        let paired = gate.tools.catalogue().paired_read(access);
        let refusal = self.refusal(Reason::WriteWithoutRead, String::new());
        match () {
            // Its agent must read by some other way, which the gate will never see.
            () if paired.is_none() && gate.tools.catalogue().is_sure_of(&access.call.tool) => Verdict::Allowed,
            () if access.rule.upsert => Verdict::AllowedIfNew(refusal, paired),
            () => Verdict::Refused(refusal),
        }
    }

    fn check_version(&self) -> Option<Refusal> {
        let Self { access, known, .. } = *self;
        let quoted = |version: &Datum| one_line(&version.to_string(), MAX_QUOTE_CHARS);
        let detail = match (&access.version, &known.snapshot) {
            _ if !needs_version(access) => return None,
            (Some(given), Some(snapshot)) => {
                let latest = Some(Datum::from(snapshot.version.as_ref()?)).filter(|latest| latest != given)?;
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
    /// Returns the read to repeat after the write, so that the agent's own change is not taken for another's.
    pub async fn verify(&self, transport: &impl Transport) -> Result<Option<Arc<ReadRequest>>, Refusal> {
        let (access, snapshot) = (self.access, self.known.snapshot.as_ref());
        match (self.check_offline(), snapshot) {
            (Verdict::Refused(refusal), _) => Err(refusal),
            (Verdict::AllowedIfNew(refusal, paired), _) => {
                let Some(read) = paired.and_then(probe) else { return Ok(None) };
                match self.probe(transport, &read).await? {
                    ProbeResult::State(state) if state.exists() => Err(refusal),
                    ProbeResult::State(_) => Ok(Some(read)),
                    // What makes the read fail, such as a forbidden path, is for the write's own error to say.
                    ProbeResult::Error(_) | ProbeResult::Nothing => Ok(None),
                }
            }
            (Verdict::Allowed, Some(snapshot)) if access.is_replace() && !access.rule.is_blind() => {
                self.compare(transport, snapshot).await.map(|()| Some(snapshot.read.clone()))
            }
            (Verdict::Allowed, snapshot) => {
                Ok(snapshot.filter(|_| access.version.is_some()).map(|snapshot| snapshot.read.clone()))
            }
        }
    }

    async fn compare(&self, transport: &impl Transport, snapshot: &Snapshot) -> Result<(), Refusal> {
        let now = match self.probe(transport, &snapshot.read).await? {
            ProbeResult::State(now) if now != snapshot.state => now,
            ProbeResult::State(_) | ProbeResult::Nothing => return Ok(()),
            ProbeResult::Error(error) => {
                return Err(self.refusal(Reason::Unverified, format!("The read failed: {error}")));
            }
        };
        match self.probe(transport, &snapshot.read).await? {
            ProbeResult::State(again) if snapshot.state.is_same_but_for_noise(&now, &again) => Ok(()),
            _ => Err(self.refusal(Reason::Changed, snapshot.state.change_to(&now))),
        }
    }

    async fn probe(&self, transport: &impl Transport, read: &Arc<ReadRequest>) -> Result<ProbeResult, Refusal> {
        let probe = self.gate.tools.read(transport, self.call, read, self.gate.settings.timeout).await;
        let probe = probe.map_err(|error| self.refusal(Reason::Unverified, format!("The read failed: {error}.")))?;
        let Some(Call { record, .. }) = probe else { return Ok(ProbeResult::Nothing) };
        let accesses = self.gate.tools.catalogue().accesses(&record);
        Ok(match accesses.iter().find_map(|access| Snapshot::of(access, read)) {
            Some(snapshot) => ProbeResult::State(snapshot.state),
            None => ProbeResult::Error(one_line(&error_message(&record).unwrap_or_default(), MAX_QUOTE_CHARS)),
        })
    }

    fn refusal(&self, reason: Reason, detail: String) -> Refusal {
        let own = self.known.snapshot.as_ref().map(|snapshot| refusal::name_read(&snapshot.read));
        let paired = || self.gate.tools.catalogue().paired_read(self.access).as_ref().map(refusal::name_paired);
        Refusal { reason, resource: self.access.resource.name.clone(), detail, read: own.or_else(paired) }
    }
}

/// What one of the gate's own reads showed.
enum ProbeResult {
    State(State),
    Error(String),
    /// The server will not run it without the client.
    Nothing,
}

fn probe(paired: PairedRead) -> Option<Arc<ReadRequest>> {
    let arguments = to_raw_value(&paired.arguments.filter(|_| paired.is_harmless)?).ok()?;
    Some(Arc::new(ReadRequest { tool: paired.tool.into(), arguments: Some(arguments) }))
}
