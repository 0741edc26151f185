//! The rules, one a file. `docs/rules.md` describes each for users.

mod argument_kinds;
mod concurrent_access;
mod context_hijack;
mod duplicate_effect;
mod lost_update;
mod order_inversion;
mod other;
mod partial_overwrite;
mod read_write;
mod stale_read;
mod stale_write;
mod version_conflict;
mod write_skew;
mod write_without_read;
mod write_write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::duplicate_effect::is_about;
use super::hit::Hit;
use super::rule::{Rule, rules};
use super::timeline::Timeline;
use crate::analysis::meaning::{Access, CanonicalValue, descendants, first_list};

// They run in this order, the most specific first.
rules! {
    OrderInversion => order_inversion: "Dependent calls of one turn took effect in the other order.",
    DuplicateEffect => duplicate_effect: "Something that should happen once was done twice.",
    LostUpdate => lost_update: "A write destroyed a change that its author had not seen.",
    WriteSkew => write_skew: "Two actors each acted on a check that the other's act made untrue.",
    StaleRead => stale_read: "A read returned a value that a finished write had replaced.",
    WriteWrite => write_write: "Two mutations of one resource overlapped.",
    ReadWrite => read_write: "A read overlapped a mutation of its resource.",
    WriteWithoutRead => write_without_read: "A resource was changed by a session that had never read it.",
    StaleWrite => stale_write: "A value was replaced long after it was read.",
    VersionConflict => version_conflict: "A write was refused because its version was out of date.",
    PartialOverwrite => partial_overwrite: "A whole value was replaced after only part of it was read.",
    ContextHijack => context_hijack: "Shared state was switched by one actor while another relied on it.",
    ConcurrentAccess => concurrent_access: "Calls overlapped on a resource in a way that is usually safe.",
    Other => other: "A model found a race that is of none of these kinds.",
}

impl Kind {
    /// Its name in JSON, such as `lost_update`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Its name in a sentence, such as `lost update`.
    pub fn label(self) -> &'static str {
        self.rule().label
    }
}

/// Every place where a rule holds.
pub(crate) fn run_rules<'a>(timelines: &'a [Timeline<'a>]) -> Vec<Hit<'a>> {
    let mut hits = Vec::new();
    for find in Kind::ALL.iter().filter_map(|kind| kind.rule().find) {
        let found = find(timelines, &hits);
        hits.extend(found);
    }
    hits
}

/// The hits that can be told before a write is made.
pub(super) fn pending_write_hits<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    write_without_read::find(timeline).into_iter().chain(stale_write::find(timeline))
}

/// Two changes to different fields usually leave each other alone.
fn set_different_fields(a: &Access, b: &Access) -> bool {
    !a.fields.overlap(&b.fields)
}

/// Whether a check came back with an empty list, a count of 0, or nothing.
fn found_none(check: &Access) -> bool {
    let shown = check.shown();
    let is_none =
        |value: &CanonicalValue| *value == CanonicalValue::Null || value.number().is_some_and(|count| count.is_zero());
    check.value.as_ref().is_some_and(is_none)
        || first_list(&shown).is_some() && descendants(&shown).filter_map(Value::as_array).all(Vec::is_empty)
}
