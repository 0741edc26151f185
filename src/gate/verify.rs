//! Whether a write may go ahead: by its version, by the detector's rules, and by what the server holds now.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::call::{Call, Repeat};
use super::link::Link;
use super::look::{Look, State};
use super::memory::Knowledge;
use super::refusal::{self, Reason, Refusal};
use super::{Gate, judge};
use crate::detect::Kind;
use crate::manifest::{Access, Datum, Effect, PairedRead, error_message};
use crate::trace::text::one_line;

const MAX_QUOTE_CHARS: usize = 300;

/// One resource that a call will change, and what its agent knew of it.
pub(super) struct Write<'a> {
    pub gate: &'a Gate,
    pub call: &'a Call,
    pub access: &'a Access<'a>,
    pub known: &'a Knowledge,
}

/// What can be said without asking the server.
pub(super) enum Verdict {
    Allowed,
    Refused(Refusal),
    /// An upsert of something unread, which is fine if it is new.
    AllowedIfNew(Refusal, Option<PairedRead>),
}

/// The version to give a write that has none, and the keys that lead to its place in the arguments.
pub(super) fn missing_version<'a>(write: &'a Access, known: &'a Knowledge) -> Option<(Vec<&'a str>, &'a Value)> {
    let path = write.rule.version.as_ref().filter(|_| needs_version(write) && write.version.is_none())?;
    Some((path.argument_keys()?, known.look.as_ref()?.version.as_ref()?))
}

/// A guess is not enough to change a call by.
fn needs_version(write: &Access) -> bool {
    write.is_mutation()
        && !write.rule.inferred
        && write.rule.version.as_ref().is_some_and(|it| it.argument_keys().is_some())
}

impl Write<'_> {
    pub fn judge(&self) -> Verdict {
        let Self { gate, access, known, .. } = *self;
        if let Some(refusal) = self.check_version() {
            return Verdict::Refused(refusal);
        }
        // The worst case: the resource exists, and a version that came from no read is a guess.
        let mut assumed = access.clone();
        if let Effect::Replace { overwrote } = &mut assumed.effect {
            *overwrote = access.rule.upsert;
        }
        assumed.version = assumed.version.filter(|_| !needs_version(access) || !known.footprints.is_empty());
        let Some(finding) = judge::objection(&gate.settings.manifest, &known.footprints, &assumed) else {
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
        let detail = match (&access.version, &known.look) {
            _ if !needs_version(access) => return None,
            (Some(given), Some(look)) => {
                let latest = Some(Datum::from(look.version.as_ref()?)).filter(|latest| latest != given)?;
                format!("It carries {}, and the read returned {}.", quoted(given), quoted(&latest))
            }
            (None, None) if access.is_replace() && !access.rule.is_blind() && !known.footprints.is_empty() => {
                "It carries none, and no read has returned one.".to_owned()
            }
            _ => return None,
        };
        Some(self.refusal(Reason::VersionMismatch, detail))
    }

    /// The whole check, made while holding the resource.
    /// Returns the read to repeat after the write, so that the agent's own change is not taken for another's.
    pub async fn verify(&self, link: &impl Link) -> Result<Option<Arc<Repeat>>, Refusal> {
        let (access, look) = (self.access, self.known.look.as_ref());
        match (self.judge(), look) {
            (Verdict::Refused(refusal), _) => Err(refusal),
            (Verdict::AllowedIfNew(refusal, paired), _) => {
                let Some(read) = paired.and_then(probe) else { return Ok(None) };
                match self.look(link, &read).await? {
                    Sight::State(state) if state.exists() => Err(refusal),
                    Sight::State(_) => Ok(Some(read)),
                    // What makes the read fail, such as a forbidden path, is for the write's own error to say.
                    Sight::Error(_) | Sight::Nothing => Ok(None),
                }
            }
            (Verdict::Allowed, Some(look)) if access.is_replace() && !access.rule.is_blind() => {
                self.compare(link, look).await.map(|()| Some(look.read.clone()))
            }
            (Verdict::Allowed, look) => Ok(look.filter(|_| access.version.is_some()).map(|look| look.read.clone())),
        }
    }

    async fn compare(&self, link: &impl Link, look: &Look) -> Result<(), Refusal> {
        let now = match self.look(link, &look.read).await? {
            Sight::State(now) if now != look.state => now,
            Sight::State(_) | Sight::Nothing => return Ok(()),
            Sight::Error(error) => return Err(self.refusal(Reason::Unverified, format!("The read failed: {error}"))),
        };
        match self.look(link, &look.read).await? {
            Sight::State(again) if look.state.is_same_but_for_noise(&now, &again) => Ok(()),
            _ => Err(self.refusal(Reason::Changed, look.state.change_to(&now))),
        }
    }

    async fn look(&self, link: &impl Link, read: &Arc<Repeat>) -> Result<Sight, Refusal> {
        let errand = self.gate.tools.read(link, self.call, read, self.gate.settings.timeout).await;
        let errand = errand.map_err(|lost| self.refusal(Reason::Unverified, format!("The read failed: {lost}.")))?;
        let Some(Call { record, .. }) = errand else { return Ok(Sight::Nothing) };
        let accesses = self.gate.tools.catalogue().accesses(&record);
        Ok(match accesses.iter().find_map(|access| Look::of(access, read)) {
            Some(look) => Sight::State(look.state),
            None => Sight::Error(one_line(&error_message(&record).unwrap_or_default(), MAX_QUOTE_CHARS)),
        })
    }

    fn refusal(&self, reason: Reason, detail: String) -> Refusal {
        let own = self.known.look.as_ref().map(|look| refusal::name_repeat(&look.read));
        let paired = || self.gate.tools.catalogue().paired_read(self.access).as_ref().map(refusal::name_paired);
        Refusal { reason, resource: self.access.resource.name.clone(), detail, read: own.or_else(paired) }
    }
}

/// What one of the gate's own reads showed.
enum Sight {
    State(State),
    Error(String),
    /// The server will not run it without the client.
    Nothing,
}

fn probe(paired: PairedRead) -> Option<Arc<Repeat>> {
    let arguments = to_raw_value(&paired.arguments.filter(|_| paired.is_harmless)?).ok()?;
    Some(Arc::new(Repeat { tool: paired.tool.into(), arguments: Some(arguments) }))
}
