//! Logs that were read without a problem, and may still hide a race by what they leave out or misname.

use foldhash::{HashMap, HashSet};

use super::gap;
use crate::analysis::meaning::{Access, Outcome, plain_outcome};
use crate::analysis::report::{Gap, GapKind};
use crate::analysis::trace::{ActorId, History, Name, ToolCall};

pub(super) fn gaps(history: &History, accesses: &[Access]) -> impl Iterator<Item = Gap> {
    let gaps = [
        no_session(accesses),
        another_agents_read(history, accesses),
        bare_keys(accesses),
        doubtful_failures(accesses),
    ];
    gaps.into_iter().flatten().map(|gap| Gap { inconclusive: true, ..gap })
}

/// Calls with no session are taken for one agent's, which is in doubt only where two would have lost an update.
fn no_session(accesses: &[Access]) -> Option<Gap> {
    let unnamed = || accesses.iter().filter(|access| access.call.session == History::UNNAMED);
    if unnamed().map(|access| &access.call.agent).collect::<HashSet<_>>().len() != 1 {
        return None;
    }
    let mut resources = HashMap::<&str, Sequence>::default();
    let mut doubtful = HashSet::default();
    for access in unnamed() {
        if resources.entry(&access.resource.name).or_default().may_overwrite_another(access) {
            doubtful.insert(&*access.resource.name);
        }
    }
    gap(
        GapKind::NoSession,
        doubtful.into_iter(),
        "resource",
        |resources| {
            format!("Calls that name no session overwrote {resources}, which is a race if two agents made them.")
        },
        "Give each call a `session`. If one agent made them all, any one name will do.",
    )
}

/// What has happened to one resource so far.
#[derive(Default)]
struct Sequence {
    is_written: bool,
    reads_since_write: usize,
    /// More reads came before some write than that write needed, so another agent may hold an old value.
    has_spare_read: bool,
}

impl Sequence {
    fn may_overwrite_another(&mut self, access: &Access) -> bool {
        if !access.took_effect() {
            self.reads_since_write += usize::from(access.saw_state());
            return false;
        }
        let may_be_stale = self.is_written && (self.reads_since_write == 0 || self.has_spare_read);
        self.has_spare_read |= self.reads_since_write > 1;
        (self.is_written, self.reads_since_write) = (true, 0);
        may_be_stale && access.is_replace()
    }
}

/// Only an agent's own read is the basis of its write, but any read in its session excuses it from having none. So a
/// write from another agent's read is judged by no rule, and an `agent` that is new on every call would hide every race.
fn another_agents_read(history: &History, accesses: &[Access]) -> Option<Gap> {
    let mut agents = HashSet::default();
    let is_always_new = history.agent_calls().all(|call| call.agent.as_ref().is_some_and(|agent| agents.insert(agent)));
    if history.calls.iter().all(|call| call.agent.is_none()) {
        return None;
    }
    let mut resources = HashMap::<&str, Readers>::default();
    let mut doubtful = HashSet::default();
    for access in accesses.iter().filter(|access| !access.call.container) {
        let readers = resources.entry(&access.resource.name).or_default();
        if readers.may_rest_on_anothers_read(access, history, is_always_new) {
            doubtful.insert(&*access.resource.name);
        }
        readers.add(access);
    }
    gap(
        GapKind::NoSession,
        doubtful.into_iter(),
        "resource",
        |resources| format!("An agent overwrote {resources} that only another agent of its session had read."),
        "Give calls that share what they read one `agent`, or none. Otherwise have the writer read first.",
    )
}

/// Who has seen one resource so far.
#[derive(Default)]
struct Readers<'a> {
    writes: usize,
    actors: HashSet<ActorId>,
    /// By session and agent, how many writes there had been when it last read.
    writes_seen: HashMap<&'a Name, HashMap<&'a Option<Name>, usize>>,
}

impl<'a> Readers<'a> {
    fn may_rest_on_anothers_read(&self, write: &Access, history: &History, is_always_new: bool) -> bool {
        let needs_a_read =
            write.is_replace() && write.took_effect() && !write.rule.is_blind() && write.version.is_none();
        if !needs_a_read || history.lineage(write.call.actor).any(|(actor, _)| self.actors.contains(&actor)) {
            return false;
        }
        let mut readers = self.writes_seen.get(&write.call.session).into_iter().flatten();
        readers.any(|(&agent, &seen)| *agent != write.call.agent && (is_always_new || seen < self.writes))
    }

    fn add(&mut self, access: &'a Access) {
        self.writes += usize::from(access.took_effect());
        if access.saw_state() {
            self.writes_seen.entry(&access.call.session).or_default().insert(&access.call.agent, self.writes);
        }
        if access.saw_state() || access.took_effect() {
            self.actors.insert(access.call.actor);
        }
    }
}

/// A key with no name may be guessed to mean another resource than the same key does with its name.
fn bare_keys(accesses: &[Access]) -> Option<Gap> {
    let is_bare = |access: &&Access| access.rule.is_inferred() && !access.call.args.json().starts_with(['{', '[']);
    let mut bare = HashMap::<_, Vec<&Access>>::default();
    for access in accesses.iter().filter(is_bare).filter(|access| !access.resource.is_wildcard) {
        kinds_and_keys(access).for_each(|key| bare.entry(key).or_default().push(access));
    }
    if bare.is_empty() {
        return None;
    }
    let named = || accesses.iter().filter(|access| !is_bare(access) && !access.is_outside_change());
    let met: HashSet<&str> = named().map(|access| &*access.resource.name).collect();
    let written: HashSet<_> = accesses.iter().filter(|access| access.is_replace()).flat_map(kinds_and_keys).collect();
    // A sentence is no key at all.
    let kinds: HashSet<_> = written.iter().map(|(kind, _)| kind).collect();
    let is_prose = |own: &[&Access]| own.iter().all(|access| access.is_read() && access.call.args.json().contains(' '));
    let prose =
        Vec::from_iter(bare.extract_if(|(kind, _), own| kinds.contains(kind) && is_prose(own)).map(|(_, own)| own));
    let doubtful = named()
        .flat_map(kinds_and_keys)
        .filter(|key| written.contains(key))
        .filter_map(|key| bare.remove(&key))
        .chain(prose);
    gap(
        GapKind::NoResource,
        doubtful.flatten().filter(|access| !met.contains(&*access.resource.name)).map(|access| &*access.call.tool),
        "call",
        |calls| format!("{calls} gave a key with no name, and could not be tied to the other calls with that key."),
        "Record the argument with its name, or give the tool a `resource` in a manifest.",
    )
}

fn kinds_and_keys<'a>(Access { resource, .. }: &'a Access) -> impl Iterator<Item = (&'a str, &'a str)> {
    let kind = resource.name.split('/').next().unwrap_or_default();
    resource.keys.iter().map(move |key| (kind, key.as_str()))
}

/// A failed write races with nothing, so an error field that holds something else than an error would hide a race.
fn doubtful_failures(accesses: &[Access]) -> Option<Gap> {
    let writes = || accesses.iter().filter(|access| access.is_mutation() && !access.is_outside_change());
    let is_doubtful = |write: &Access| matches!(write.outcome, Outcome::Failed(_)) && has_a_good_result(write.call);
    let all_failed = writes().all(is_doubtful);
    let doubtful = writes().filter(|write| all_failed || is_doubtful(write) && claims_success(write.call));
    gap(
        GapKind::UnknownField,
        doubtful.map(|write| &*write.call.tool),
        "write",
        |writes| format!("{writes} had an error beside a result that shows none, and counted as failed."),
        "Leave `error` and its like out of a call that succeeded, or make them null.",
    )
}

fn claims_success(call: &ToolCall) -> bool {
    let result = call.result.peek();
    result["ok"] == true
        || result["success"] == true
        || result.as_str().is_some_and(|text| text.eq_ignore_ascii_case("ok"))
}

fn has_a_good_result(call: &ToolCall) -> bool {
    let Some(error) = call.error.as_deref().filter(|_| !call.result.is_absent()) else { return false };
    let result = call.result.peek();
    let text = result.as_str().unwrap_or(call.result.json());
    let repeats_the_error = error.contains(text) || text.contains(error);
    !repeats_the_error && plain_outcome(&ToolCall { error: None, ..call.clone() }) == Outcome::Ok
}
