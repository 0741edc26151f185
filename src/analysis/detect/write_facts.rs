//! What is true of each write, for the metrics. It is taken from the rules' hits, before any is merged or held back.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use sha2::{Digest, Sha256};

use super::hit::Hit;
use super::rules::is_about;
use super::timeline::{NEIGHBOURS, Timeline, TimelineEvent};
use super::{Context, Kind};
use crate::analysis::meaning::{Effect, Outcome};
use crate::analysis::trace::{Name, ToolCall};

/// Something that is counted about a write. The numbers are stored, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fact {
    Succeeded = 0,
    /// It was refused for its version. No other fact holds of it.
    Rejected = 1,
    Unversioned = 2,
    /// It needed a read, and enough of its session was seen to say whether it had a fresh one.
    NeededRead = 3,
    WithoutRead = 4,
    Stale = 5,
    /// It undoes an earlier write. This side is counted, because the other is often older than the history.
    RollsBack = 6,
}

impl Fact {
    pub(crate) const ALL: [Self; 7] = [
        Self::Succeeded,
        Self::Rejected,
        Self::Unversioned,
        Self::NeededRead,
        Self::WithoutRead,
        Self::Stale,
        Self::RollsBack,
    ];
}

/// A set of facts, a bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Facts(pub(crate) i64);

impl Facts {
    pub(crate) fn add_if(&mut self, fact: Fact, holds: bool) {
        self.0 |= i64::from(holds) << fact as u8;
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Fact> {
        Fact::ALL.into_iter().filter(move |&fact| self.0 >> fact as u8 & 1 == 1)
    }
}

/// One call that changed something, or was refused for its version.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Write {
    /// The same in every history that holds the call. A wider history may know more facts.
    pub(crate) id: i64,
    pub(crate) trace_id: Name,
    /// As the trace has it, not redacted.
    pub(crate) service: Option<Name>,
    pub(crate) facts: Facts,
}

pub(crate) fn count_writes(timelines: &[Timeline], hits: &[Hit], context: Context) -> Vec<Write> {
    let culprits = |kind| -> HashSet<usize> {
        hits.iter().filter(|hit| hit.kind == kind).flat_map(Hit::culprits).map(|access| access.index).collect()
    };
    let (unread, stale) = (culprits(Kind::WriteWithoutRead), culprits(Kind::StaleWrite));

    // A call has an event for each resource that it touches.
    let mut calls = BTreeMap::<usize, Vec<&TimelineEvent>>::new();
    for event in timelines.iter().flat_map(|timeline| &timeline.events) {
        let is_settled = matches!(event.outcome, Outcome::Ok | Outcome::Refused);
        if event.is_own && event.is_mutation() && !event.is_outside_change() && is_settled {
            calls.entry(event.index).or_default().push(event);
        }
    }

    let (mut writes, mut earlier) = (Vec::new(), Earlier::default());
    for (index, events) in calls {
        let (event, mut facts) = (events[0], Facts::default());
        facts.add_if(Fact::Succeeded, event.is_ok());
        facts.add_if(Fact::Rejected, !event.is_ok());
        if event.is_ok() {
            let (is_unread, is_stale) = (unread.contains(&index), stale.contains(&index));
            let is_judged = is_unread || events.iter().any(|event| can_judge_read(event, is_stale, context));
            facts.add_if(Fact::Unversioned, events.iter().all(|event| event.version.is_none()));
            facts.add_if(Fact::NeededRead, is_judged);
            facts.add_if(Fact::WithoutRead, is_unread);
            facts.add_if(Fact::Stale, is_judged && is_stale);
            facts.add_if(Fact::RollsBack, earlier.is_undone_by(event));
            earlier.remember(event);
        }
        let (trace_id, service) = (event.call.trace_id.clone(), event.call.origin.service.clone());
        writes.push(Write { id: identity(event.call), trace_id, service, facts });
    }
    writes
}

/// Whether the write needed a read, and no trace that was left unfetched could change what is said of it.
fn can_judge_read(write: &TimelineEvent, is_stale: bool, context: Context) -> bool {
    let is_whole = || (context.is_whole)(&write.call.session);
    match write.basis {
        _ if write.rule.is_blind() || matches!(write.effect, Effect::Delta(_)) => false,
        Some(basis) => !is_stale || basis.access.call.trace_id == write.call.trace_id || is_whole(),
        None => write.guarded || !write.rule.upsert && is_whole(),
    }
}

/// The successful writes so far, by session and tool.
#[derive(Default)]
struct Earlier<'a>(HashMap<(&'a str, &'a str), Vec<&'a TimelineEvent<'a>>>);

impl<'a> Earlier<'a> {
    fn remember(&mut self, write: &'a TimelineEvent<'a>) {
        self.0.entry((&write.call.session, &write.call.tool)).or_default().push(write);
    }

    /// An `undoes` that was only guessed needs the write in its session: most deletes are no rollback of a create.
    fn is_undone_by(&self, undo: &TimelineEvent) -> bool {
        let Some(tool) = undo.rule.undoes.as_deref() else { return false };
        let mut candidates = self.0.get(&(&*undo.call.session, tool)).into_iter().flatten().rev().take(8 * NEIGHBOURS);
        !undo.rule.is_inferred() || candidates.any(|write| is_about(undo, write))
    }
}

/// A call's own id may come from the model's turn, which a bulk search leaves out. Its span's id never changes.
pub(super) fn identity(call: &ToolCall) -> i64 {
    let mut digest = Sha256::new_with_prefix(call.start.map_or(0, |start| start.0).to_be_bytes());
    for part in [&call.trace_id, call.span_id.as_ref().unwrap_or(&call.id), &call.tool] {
        digest.update(part.as_bytes());
        digest.update([0]);
    }
    digest.finalize().iter().take(8).fold(0, |id, &byte| id << 8 | i64::from(byte))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::Fact::*;
    use super::*;
    use crate::analysis::analyze;
    use crate::analysis::meaning::Manifest;
    use crate::analysis::report::Options;
    use crate::analysis::report::{RiskLevel, Scope};
    use crate::analysis::trace::Recording;

    const MANIFEST: &str = r#"
        tools.get = { op = "read", resource = "stock/{args.sku}", value = "result.n" }
        tools.set = { op = "update", resource = "stock/{args.sku}", value = "args.n", version = "args.v" }
        tools.put = { op = "update", resource = "stock/{args.sku}", upsert = true }
        tools.add = { op = "update", resource = "stock/{args.sku}", delta = "args.n" }
        tools.swap = { op = "update", resource = ["stock/{args.sku}", "stock/{args.other}"] }
        tools.charge = { op = "send", resource = "card/{args.sku}" }
        tools.refund = { op = "send", resource = "card/{args.sku}", undoes = "charge" }
    "#;

    /// A call of one session. `more` may add or replace any field.
    fn call(second: u32, tool: &str, sku: &str, more: Value) -> String {
        let mut call = json!({
            "id": format!("c{second}"), "trace_id": "t", "session": "s", "tool": tool, "start_s": second + 1,
            "args": { "sku": sku, "n": second, "other": "Z" }, "result": { "n": 7 },
        });
        call.as_object_mut()
            .unwrap()
            .extend(more.as_object().into_iter().flatten().map(|(k, v)| (k.clone(), v.clone())));
        call.to_string()
    }

    fn plain(second: u32, tool: &str, sku: &str) -> String {
        call(second, tool, sku, Value::Null)
    }

    fn tally(calls: &[String], manifest: &str, scope: Scope) -> Vec<Write> {
        let history = Recording::read(calls.join("\n").as_bytes()).unwrap().into_history();
        let options = Options { scope, tally: true, ..Options::new(chrono::DateTime::UNIX_EPOCH) };
        analyze(&history, &Manifest::parse(manifest).unwrap(), &options.risk_level(RiskLevel::High)).writes
    }

    fn facts(writes: &[Write]) -> Vec<Vec<Fact>> {
        writes.iter().map(|write| write.facts.iter().collect()).collect()
    }

    #[test]
    fn each_write_has_its_facts_whatever_the_report_holds_back() {
        let versioned = json!({ "args": { "sku": "D", "n": 1, "v": 3 } });
        let calls = [
            plain(0, "get", "A"),
            plain(1, "get", "B"),
            plain(2, "set", "A"),
            plain(3, "set", "C"),
            call(4, "set", "D", versioned),
            call(5, "set", "A", json!({ "error": "409 version conflict" })),
            call(6, "set", "A", json!({ "error": "permission denied" })),
            call(7, "set", "A", json!({ "error": "timed out" })),
            plain(8, "add", "E"),
            plain(9, "put", "F"),
            plain(10, "swap", "A"),
            plain(11, "refund", "G"),
            plain(900, "set", "B"),
        ];
        let expected: [&[Fact]; 9] = [
            &[Succeeded, Unversioned, NeededRead],
            &[Succeeded, Unversioned, NeededRead, WithoutRead],
            &[Succeeded, NeededRead],
            &[Rejected],
            &[Succeeded, Unversioned],
            &[Succeeded, Unversioned],
            &[Succeeded, Unversioned, NeededRead, WithoutRead],
            &[Succeeded, Unversioned, RollsBack],
            &[Succeeded, Unversioned, NeededRead, Stale],
        ];
        assert_eq!(facts(&tally(&calls, MANIFEST, Scope::default())), expected);
    }

    #[test]
    fn a_session_that_was_not_seen_whole_convicts_no_write_that_another_trace_could_clear() {
        let elsewhere = json!({ "trace_id": "u" });
        let calls = [
            plain(0, "get", "A"),
            plain(1, "get", "B"),
            plain(2, "set", "C"),
            plain(900, "set", "A"),
            call(901, "set", "B", elsewhere),
        ];
        let partly = tally(&calls, MANIFEST, Scope { whole_sessions: Some(BTreeSet::new()), ..Scope::default() });
        let unjudged = [Succeeded, Unversioned];
        assert_eq!(facts(&partly), [&unjudged[..], &[Succeeded, Unversioned, NeededRead, Stale], &unjudged]);
    }

    #[test]
    fn a_write_keeps_its_id_in_a_wider_history() {
        let calls = [plain(0, "get", "A"), plain(1, "set", "A"), plain(2, "set", "A")];
        let (wide, narrow) =
            (tally(&calls, MANIFEST, Scope::default()), tally(&calls[2..], MANIFEST, Scope::default()));
        assert_eq!(wide[1].id, narrow[0].id);
        assert_ne!(wide[0].id, wide[1].id);
    }

    #[test]
    fn a_guessed_rollback_counts_only_beside_the_write_that_it_undoes() {
        let order = |second, tool, id: &str| {
            call(second, tool, "", json!({ "args": { "order_id": id }, "result": { "order_id": id } }))
        };
        let calls = [order(0, "create_order", "O-1"), order(1, "cancel_order", "O-2"), order(2, "cancel_order", "O-1")];
        let rollbacks = facts(&tally(&calls, "", Scope::default())).into_iter().map(|facts| facts.contains(&RollsBack));
        assert_eq!(rollbacks.collect::<Vec<_>>(), [false, false, true]);
    }
}
