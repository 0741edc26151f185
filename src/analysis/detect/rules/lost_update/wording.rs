//! A lost update in words.

use serde_json::Value;

use super::Overwrite;
use crate::analysis::detect::basis::Basis;
use crate::analysis::detect::formatter::{Formatter, duration};
use crate::analysis::detect::hit::Wording;
use crate::analysis::detect::rules::set_different_fields;
use crate::analysis::meaning::Effect;
use crate::analysis::meaning::compare::{holds, number_in};

const MAX_PARTS_NAMED: usize = 3;

impl Overwrite<'_> {
    pub(super) fn wording(&self, formatter: &Formatter) -> Wording {
        let Self { write, lost, basis: Basis { access: basis, .. }, .. } = *self;
        let tool = formatter.tool(write);
        let change = match (&lost.effect, formatter.value_of(lost)) {
            (Effect::Replace { .. }, Some(value)) => {
                format!("set {} to {value}", formatter.field(if lost.is_outside_change() { write } else { lost }))
            }
            _ => formatter.did(lost),
        };
        let source = match (&basis.effect, formatter.value_of(basis)) {
            (Effect::Read { .. }, Some(value)) => format!("read of {value}"),
            (Effect::Read { .. }, None) => "read".to_owned(),
            (Effect::List { .. }, _) => "list".to_owned(),
            _ => "own write".to_owned(),
        };
        let age = write.call.start.map_or_else(String::new, |_| {
            format!(", {} earlier", duration(write.call.during.start - basis.call.during.end))
        });
        let mut observed = if self.is_one_turn() {
            format!(
                "In one turn, {} {change} and also {}, both from its {source}{age}.",
                formatter.who(write),
                formatter.did(write)
            )
        } else if self.is_double_claim() {
            let (first, second) = (formatter.subject(lost), formatter.subject(write));
            format!(
                "{first} {change}{}. {second} never saw that and did the same, from its {source}{age}.",
                formatter.at(lost)
            )
        } else {
            let (first, second) = (formatter.subject(lost), formatter.subject(write));
            let outdated =
                if self.is_basis_outdated { " That read was already out of date when it was made." } else { "" };
            format!(
                "{first} {change}{}. {second} never saw that and {}, from its {source}{age}.{outdated}",
                formatter.at(lost),
                formatter.did(write)
            )
        };
        observed.extend(self.parts_dropped(formatter).map(|parts| format!(" That dropped {parts}.")));
        let impact = match () {
            () if set_different_fields(write, lost) => {
                "They set different fields, so nothing is lost unless the tool stores the whole record.".to_owned()
            }
            () if self.is_double_claim() => {
                "Each takes it that it is the only one, so the work may be done twice.".to_owned()
            }
            () if lost.is_outside_change() => "The outside change is gone.".to_owned(),
            () if self.in_sequence || self.is_shown(write) => {
                format!("The change by {} is gone, although its call reported success.", formatter.who(lost))
            }
            () => "Only the write that landed last remains, although both reported success.".to_owned(),
        };
        let fix = match () {
            () if write.version.is_some() => {
                format!("Make {tool} refuse a version that is no longer current: it accepted one twice.")
            }
            () if self.is_double_claim() => {
                format!("Have {tool} make the change only if the value is still the one that was read.")
            }
            () if self.is_one_turn() => {
                format!("Have the agent combine its changes into one call of {tool}, or run them one at a time.")
            }
            () if write.is_statement() && write.rule.atomic => {
                "Have the UPDATE work from the column itself, as in SET n = n - 3, or put the value that was read in its WHERE.".to_owned()
            }
            () if write.is_statement() => {
                "Send the read's ETag in If-Match, and have the server refuse the request if that is out of date.".to_owned()
            }
            () if self.value(write).as_ref().and_then(number_in).is_some() => {
                format!("Have {tool} take the version from the read, or a delta.")
            }
            () => format!("Have {tool} take the version from the read, and refuse the write if it has changed."),
        };
        let expected = format!(
            "The write by {} should have started from the current state of {}, or been refused.",
            formatter.who(write),
            formatter.resource
        );
        Wording { observed, expected, impact, fix }
    }

    /// The members or lines that are gone, if the lost write had more to it than those.
    fn parts_dropped(&self, formatter: &Formatter) -> Option<String> {
        let theirs = self.theirs().filter(|_| self.in_sequence || self.is_shown(self.write))?;
        // What the lost write took out has come back, which is no part that could be named as dropped.
        let is_added = |part: &Value| *part != theirs && holds(&theirs, part);
        let parts =
            Some(Vec::from_iter(self.dropped()?.into_iter().filter(is_added))).filter(|parts| !parts.is_empty())?;
        let named =
            Vec::from_iter(parts.iter().take(MAX_PARTS_NAMED).map(|part| formatter.value(&part.into()))).join(", ");
        Some(if parts.len() > MAX_PARTS_NAMED {
            format!("{named} and {} more", parts.len() - MAX_PARTS_NAMED)
        } else {
            named
        })
    }
}
