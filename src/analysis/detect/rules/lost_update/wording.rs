//! A lost update in words.

use super::{Overwrite, set_different_fields};
use crate::analysis::detect::basis::Basis;
use crate::analysis::detect::formatter::{Formatter, duration, signed};
use crate::analysis::detect::hit::Wording;
use crate::analysis::meaning::Effect;
use rust_decimal::Decimal;

impl Overwrite<'_> {
    /// The change that the write seems to have meant, and the value that it would have left.
    pub(super) fn intent(&self) -> Option<(Decimal, Decimal)> {
        let read = self.basis.access.number()?;
        let mut between = self.timeline.mutations_between(self.basis.access, self.write);
        let is_only_other = between.all(|other| other.index == self.lost.index);
        let current = match self.lost.effect {
            Effect::Delta(delta) if is_only_other => read + delta?,
            Effect::Replace { .. } if !set_different_fields(self.write, self.lost) => self.lost.number()?,
            _ => return None,
        };
        let change = self.write.number()? - read;
        Some((change, (current + change).normalize()))
    }

    pub(super) fn wording(&self, formatter: &Formatter) -> Wording {
        let Self { write, lost, basis: Basis { access: basis, .. }, .. } = *self;
        let (field, tool) = (formatter.field(write), formatter.tool(write));
        let change = match (&lost.effect, &lost.value) {
            (Effect::Replace { .. }, Some(value)) => {
                format!(
                    "set {} to {}",
                    formatter.field(if lost.is_outside_change() { write } else { lost }),
                    formatter.value(value)
                )
            }
            _ => formatter.did(lost),
        };
        let source = match (&basis.effect, &basis.value) {
            (Effect::Read { .. }, Some(value)) => format!("read of {}", formatter.value(value)),
            (Effect::Read { .. }, None) => "read".to_owned(),
            (Effect::List { .. }, _) => "list".to_owned(),
            _ => "own write".to_owned(),
        };
        let age = write.call.start.map_or_else(String::new, |_| {
            format!(", {} earlier", duration(write.call.during.start - basis.call.during.end))
        });
        let observed = if self.is_one_turn() {
            format!(
                "In one turn, {} {change} and also {}, both from its {source}{age}.",
                formatter.who(write),
                formatter.did(write)
            )
        } else {
            let (first, second) = (formatter.subject(lost), formatter.subject(write));
            format!(
                "{first} {change}{}. {second} never saw that and {}, from its {source}{age}.",
                formatter.at(lost),
                formatter.did(write)
            )
        };
        let impact = match self.intent() {
            Some((change, intended)) => {
                format!("If it meant a change of {}, {field} should be {intended}.", signed(change))
            }
            None if set_different_fields(write, lost) => {
                "They set different fields, so nothing is lost unless the tool stores the whole record.".to_owned()
            }
            None if self.in_sequence || self.shows(write) => {
                format!("The change by {} is gone, although its call reported success.", formatter.who(lost))
            }
            None => "Only the write that landed last remains, although both reported success.".to_owned(),
        };
        let fix = match () {
            () if write.version.is_some() => {
                format!("Make {tool} refuse a version that is no longer current: it accepted one twice.")
            }
            () if self.is_one_turn() => {
                format!("Have the agent combine its changes into one call of {tool}, or run them one at a time.")
            }
            () if write.number().is_some() => format!("Have {tool} take the version from the read, or a delta."),
            () => format!("Have {tool} take the version from the read, and refuse the write if it has changed."),
        };
        let expected = format!(
            "The write by {} should have started from the current state of {}, or been refused.",
            formatter.who(write),
            formatter.resource
        );
        Wording { observed, expected, impact, fix }
    }
}
