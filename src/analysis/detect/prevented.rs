//! Races that did no harm, because the store refused the late write. They show that a fix works, and not that traffic fell.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::Kind;
use super::describe::fingerprint;
use super::timeline::{Timeline, TimelineEvent};
use super::write_facts::identity;
use crate::analysis::meaning::{Failure, Outcome};
use crate::analysis::redact::Mask;
use crate::analysis::trace::Time;

/// The faults that a refusal can stop.
const KINDS: [Kind; 4] = [Kind::LostUpdate, Kind::WriteSkew, Kind::DuplicateEffect, Kind::WriteWrite];

/// A write that crossed another actor's on one record, and was refused.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Prevented {
    /// The same in every history that holds the call.
    pub(crate) id: i64,
    /// Those that a finding could have had, if it had gone through.
    pub(crate) fingerprints: Vec<String>,
    pub(crate) service: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) time: Option<DateTime<Utc>>,
}

pub(crate) fn prevented(timelines: &[Timeline], mask: &dyn Mask) -> Vec<Prevented> {
    let mut by_call = BTreeMap::new();
    for timeline in timelines {
        for late in timeline.events.iter().filter(|event| is_refused(event)) {
            let Some(rival) = rival(timeline, late) else { continue };
            let culprits = [rival.access, late.access];
            let of_kind = |kind| fingerprint(kind, culprits.into_iter(), &late.resource.pattern.text, mask).1;
            by_call.entry(late.index).or_insert_with(|| Prevented {
                id: identity(late.call),
                fingerprints: KINDS.map(of_kind).into(),
                service: late.call.origin.service.as_deref().map(str::to_owned),
                version: late.call.origin.version.as_deref().map(str::to_owned),
                time: late.call.start.map(Time::to_utc),
            });
        }
    }
    by_call.into_values().collect()
}

fn is_refused(event: &TimelineEvent) -> bool {
    matches!(event.outcome, Outcome::Refused | Outcome::Failed(Failure::AlreadyExists))
        && event.is_own
        && event.is_mutation()
}

/// The nearest write of another actor or of the same turn, which the refused one had not seen.
fn rival<'t, 'a>(timeline: &'t Timeline<'a>, late: &TimelineEvent<'a>) -> Option<&'t TimelineEvent<'a>> {
    let context = timeline.context;
    let check = late.basis.map(|basis| basis.access).or_else(|| context.looks_before(late).next());
    let seen_until = check.unwrap_or(late.access).call;
    let is_rival = |other: &TimelineEvent| {
        (other.call.actor != late.call.actor || other.call.turn() == late.call.turn())
            && other.is_ok()
            && !context.is_before(other.call, seen_until)
            && !context.is_before(late.call, other.call)
    };
    let index = timeline.mutations_near(late).find(|other| is_rival(other))?.index;
    timeline.mutation_of(index)
}
