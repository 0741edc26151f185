//! Reads that show what a finished write had replaced.

use super::timeline::{Timeline, TimelineEvent};
use crate::analysis::meaning::compare::{are_equal, shows};
use crate::analysis::meaning::{Access, Effect, System};

/// How many of a write's fields are looked for in a read.
const MAX_FIELDS: usize = 16;

/// A write that had finished before a read began, and that the read does not show.
#[derive(Clone, Copy)]
pub(super) struct MissedWrite<'a> {
    pub(super) write: &'a TimelineEvent<'a>,
    pub(super) field: Option<&'a str>,
    /// What shows that the value read is the one from before the write.
    pub(super) older: &'a TimelineEvent<'a>,
}

impl<'a> Timeline<'a> {
    pub(super) fn write_missed_by(&'a self, read: &Access) -> Option<MissedWrite<'a>> {
        let write = self.mutation_before(read).filter(|write| write.value.is_some() && write.value != read.value)?;
        // A file has no replica, and a guess is more likely wrong than a store.
        let is_sure = matches!(write.effect, Effect::Replace { .. })
            && read.effect == Effect::Read { partial: false }
            && self.resource.system == System::Shared
            && write.is_own
            && write.is_acknowledged()
            && !(write.is_uncommitted || write.is_outside_change() || write.rule.is_guess() || read.rule.is_guess())
            && (write.is_known_shared() || write.call.session == read.call.session);
        if !is_sure || !self.context.is_before(write.call, read.call) {
            return None;
        }
        let missed = |field: Option<&'a str>| {
            let shown = self
                .value(read, field)
                .filter(|shown| self.value(write, field).is_some_and(|written| !shows(shown, &written)))?;
            let (older, was) = self.value_before(write, field)?;
            are_equal(&shown, &was).then_some(MissedWrite { write, field, older })
        };
        let missed = write.access.fields.each().take(MAX_FIELDS).find_map(missed)?;
        let is_clear = |other: &TimelineEvent| {
            self.context.is_before(other.call, write.call) || self.context.is_before(read.call, other.call)
        };
        (self.mutations_near(write).all(is_clear) && !self.has_unknown_within(write, read)).then_some(missed)
    }
}
