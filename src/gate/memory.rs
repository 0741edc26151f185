//! What each session has read and written, within a budget. What is forgotten costs its agent one more read.

use std::hash::BuildHasher;
use std::mem::discriminant;
use std::sync::Arc;

use foldhash::quality::RandomState;
use hashlink::LruCache;

use super::call::{self, Call};
use super::claims::appends;
use super::snapshot::Snapshot;
use crate::analysis::meaning::{Access, Effect, Informs, Outcome, Patch, Resource};
use crate::analysis::trace::{Moment, Name, ToolCall};

const MAX_BYTES: usize = 128 << 20;
const MAX_SESSIONS: usize = 10_000;
const MAX_LOGGED_WRITES: usize = 100_000;
/// A generous guess at a record's size, besides its names.
const RECORD_BYTES: usize = 1024;
/// A wildcard with a longer start is not looked for.
const MAX_PREFIX_BYTES: usize = 512;

/// An access, with no more than the detector's rules need of it.
pub(super) struct AccessRecord {
    pub call: ToolCall,
    pub access: Access<'static>,
}

impl AccessRecord {
    pub fn of(access: &Access) -> Self {
        let call = call::outline(access.call);
        let mut access = access.clone().detached();
        (access.value, access.idempotency_key) = (None, None);
        if let Effect::Patch(patch) = &mut access.effect {
            **patch = Patch::default();
        }
        Self { call, access }
    }

    fn is_superseded_by(&self, later: &Access) -> bool {
        let (own, other) = (&self.access.effect, &later.effect);
        self.access.rule.informs == later.rule.informs
            && if later.is_read() { own == other } else { discriminant(own) == discriminant(other) }
    }
}

/// What one session knows of one resource.
#[derive(Clone, Default)]
pub(super) struct KnownState {
    /// The latest of each sort.
    pub records: Vec<Arc<AccessRecord>>,
    /// The latest whole read or, failing that, the latest partial one.
    pub snapshot: Option<Snapshot>,
    /// The session knows of every write that passed the gate up to this time.
    pub synced_at: Option<i64>,
    /// When the agent made its last two whole reads, the latest first.
    read_at: [Option<i64>; 2],
    /// When it last wrote, or was refused. That accounts for its latest read.
    wrote_at: Option<i64>,
    /// When it made a read that no write accounts for. Sub-agents may share a session, so one may still hold that.
    pub spare_read_at: Option<i64>,
}

impl KnownState {
    fn bytes(&self, key: &str) -> usize {
        (self.records.len() + 1) * (RECORD_BYTES + 2 * key.len()) + self.snapshot.as_ref().map_or(0, Snapshot::bytes)
    }

    fn learn(&mut self, access: &Access, snapshot: Option<Snapshot>, synced_at: Option<i64>) {
        self.records.retain(|record| !record.is_superseded_by(access));
        self.records.push(Arc::new(AccessRecord::of(access)));
        match (&mut self.snapshot, snapshot) {
            (Some(known), Some(snapshot)) if snapshot.is_partial && !known.is_partial => return,
            (known, Some(snapshot)) => *known = Some(snapshot),
            (Some(known), None) => known.state = known.state.after(&access.effect).unwrap_or(known.state.clone()),
            (None, None) => {}
        }
        self.synced_at = self.synced_at.max(synced_at);
    }
}

/// The latest write to a resource, by any session.
#[derive(Clone, Copy)]
pub(super) struct LastWrite {
    pub at: i64,
    pub is_unanswered: bool,
}

#[derive(Default)]
struct Turn {
    number: u32,
    /// A result has gone back since it began, so the next call is of a new turn.
    is_over: bool,
}

pub(super) struct Memory {
    resources: LruCache<String, KnownState>,
    bytes: usize,
    turns: LruCache<Name, Turn>,
    /// By the hash of the resource's key, since a name may be long.
    writes: LruCache<u64, LastWrite>,
    hasher: RandomState,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            resources: LruCache::new_unbounded(),
            bytes: 0,
            turns: LruCache::new(MAX_SESSIONS),
            writes: LruCache::new(MAX_LOGGED_WRITES),
            hasher: RandomState::default(),
        }
    }
}

impl Memory {
    /// The moment at which a call that arrives now was decided.
    pub fn issue(&mut self, session: &Name) -> Moment {
        let turn = self.turns.remove(session).unwrap_or_default();
        let number = turn.number.saturating_add(turn.is_over.into());
        self.turns.insert(session.clone(), Turn { number, is_over: false });
        Moment { nanos: call::now(), turn: number }
    }

    pub fn end_turn(&mut self, session: &Name) {
        self.turns.get_mut(session).into_iter().for_each(|turn| turn.is_over = true);
    }

    /// What the access's session knows of its resource, also from the wildcards above it.
    pub fn recall(&mut self, access: &Access) -> KnownState {
        let (session, resource) = (&access.call.session, &access.resource);
        let mut known = self.resources.get(&key(session, resource)).cloned().unwrap_or_default();
        let longest = longest_wildcard_key(session, resource);
        for prefix in wildcard_keys(session, &longest) {
            let Some(wider) = self.resources.get(prefix) else { continue };
            known.records.extend(wider.records.iter().cloned());
            known.snapshot = known.snapshot.or_else(|| wider.snapshot.clone());
            known.synced_at = known.synced_at.max(wider.synced_at);
            let mut reads = [known.read_at, wider.read_at].concat();
            reads.sort_unstable_by(|a, b| b.cmp(a));
            known.read_at = [reads[0], reads[1]];
        }
        known
    }

    /// The latest write to the access's resource, or to a wildcard above it.
    pub fn last_write(&self, access: &Access) -> Option<LastWrite> {
        let (own, longest) = (key("", &access.resource), longest_wildcard_key("", &access.resource));
        let keys = wildcard_keys("", &longest).chain([own.as_str()]);
        keys.filter_map(|key| self.writes.peek(&self.hasher.hash_one(key))).max_by_key(|write| write.at).copied()
    }

    /// Takes the accesses of a call that has ended, after [`Self::remember`].
    pub fn log_writes(&mut self, accesses: &[Access]) {
        for access in accesses.iter().filter(|access| access.took_effect() && !appends(access)) {
            let write = LastWrite { at: access.call.during.end, is_unanswered: access.outcome == Outcome::Unknown };
            self.writes.insert(self.hasher.hash_one(key("", &access.resource).as_str()), write);
        }
    }

    /// Pairs an agent's reads with its writes, refused or not. It takes a call's accesses after [`Self::remember`].
    pub fn pair_reads(&mut self, accesses: &[Access]) {
        for access in accesses {
            let (key, at) = (key(&access.call.session, &access.resource), access.call.during.end);
            if access.effect == (Effect::Read { partial: false }) && access.saw_state() {
                self.resources.get_mut(&key).into_iter().for_each(|known| known.read_at = [Some(at), known.read_at[0]]);
            } else if access.is_mutation() && !appends(access) {
                let [_, earlier_read] = self.recall(access).read_at;
                let Some(known) = self.resources.get_mut(&key) else { continue };
                if earlier_read > known.wrote_at {
                    known.spare_read_at = earlier_read;
                }
                known.wrote_at = Some(at);
            }
        }
    }

    /// Up to when the access leaves its session knowing of every write. `None` if it adds nothing to that.
    fn synced_by(&mut self, access: &Access) -> Option<i64> {
        let during = access.call.during;
        if access.is_observation() {
            return (access.rule.informs == Informs::AnyWrite).then_some(during.start);
        }
        let missed_one = self.last_write(access).is_some_and(|write| Some(write.at) > self.recall(access).synced_at);
        (!appends(access) && (access.is_replace() || !missed_one)).then_some(during.end)
    }

    /// Takes the accesses of a call whose result its agent has seen.
    pub fn remember(&mut self, call: &Call, accesses: &[Access], is_repeatable: bool) {
        // A call has one result, however many resources it names.
        let snapshot = accesses.iter().find(|access| access.is_read());
        let snapshot = snapshot.and_then(|read| Snapshot::of(read, &Arc::new(call.read_request(is_repeatable))));
        for access in accesses.iter().filter(|access| access.saw_state() || access.is_mutation() && access.is_ok()) {
            let (key, synced_at) = (key(&access.call.session, &access.resource), self.synced_by(access));
            let mut known = self.take(&key).unwrap_or_default();
            let shows_it =
                access.is_read() && (!access.resource.is_wildcard || access.rule.informs == Informs::AnyWrite);
            known.learn(access, snapshot.clone().filter(|_| shows_it), synced_at);
            self.bytes += known.bytes(&key);
            self.resources.insert(key, known);
        }
        while self.bytes > MAX_BYTES
            && let Some((key, oldest)) = self.resources.remove_lru()
        {
            self.bytes -= oldest.bytes(&key);
        }
    }

    fn take(&mut self, key: &str) -> Option<KnownState> {
        self.resources.remove(key).inspect(|known| self.bytes -= known.bytes(key))
    }
}

fn key(session: &str, resource: &Resource) -> String {
    let exact = || format!("={session}\0{}\0{}", resource.name, resource.scope.as_deref().unwrap_or_default());
    resource.prefix().map_or_else(exact, |prefix| wildcard_key(session, prefix))
}

fn longest_wildcard_key(session: &str, Resource { name, .. }: &Resource) -> String {
    wildcard_key(session, &name[..name.floor_char_boundary(MAX_PREFIX_BYTES)])
}

/// The keys of the wildcards that could cover a resource, narrowest first.
fn wildcard_keys<'k>(session: &str, longest: &'k str) -> impl Iterator<Item = &'k str> + use<'k> {
    (wildcard_key(session, "").len()..=longest.len()).rev().filter_map(|length| longest.get(..length))
}

fn wildcard_key(session: &str, prefix: &str) -> String {
    format!("*{session}\0{prefix}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::analysis::meaning::{Catalogue, Manifest};
    use crate::gate::message::{Params, Reply};

    #[test]
    fn a_long_session_forgets_its_oldest_reads_and_keeps_its_latest() {
        let manifest = Manifest::parse(r#"tools.get = { op = "read", resource = "doc/{args.id}" }"#).unwrap();
        let (catalogue, mut memory, session) = (Catalogue::new(manifest.into()), Memory::default(), Name::from("s"));
        let read = |id: usize| {
            let params = Params {
                tool: "get".into(),
                arguments: json!({ "id": id }),
                raw_arguments: None,
                meta: json!({}),
                task: None,
            };
            let mut call = Call::new(params, &session, Moment::default(), &Arc::default());
            call.finish(0, Reply::Result(json!({ "text": "x".repeat(1 << 20) })));
            call
        };
        for call in (0..200).map(read) {
            memory.remember(&call, &catalogue.accesses(&call.record), true);
        }
        assert_eq!(memory.resources.len(), 127);
        let mut is_known = |id| memory.recall(&catalogue.accesses(&read(id).record)[0]).snapshot.is_some();
        assert_eq!([is_known(0), is_known(199)], [false, true]);
    }
}
