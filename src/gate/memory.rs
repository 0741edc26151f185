//! What each session has read and written, within a budget. What is forgotten costs its agent one more read.

use std::mem::discriminant;
use std::sync::Arc;

use hashlink::LruCache;

use super::call::{self, Call};
use super::snapshot::Snapshot;
use crate::manifest::{Access, Effect, Informs, Patch};
use crate::trace::{Moment, Name, ToolCall};

const MAX_BYTES: usize = 128 << 20;
const MAX_SESSIONS: usize = 10_000;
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
}

impl KnownState {
    fn bytes(&self, key: &str) -> usize {
        (self.records.len() + 1) * (RECORD_BYTES + 2 * key.len()) + self.snapshot.as_ref().map_or(0, Snapshot::bytes)
    }

    fn learn(&mut self, access: &Access, snapshot: Option<Snapshot>) {
        self.records.retain(|record| !record.is_superseded_by(access));
        self.records.push(Arc::new(AccessRecord::of(access)));
        match (&mut self.snapshot, snapshot) {
            (Some(known), Some(snapshot)) if snapshot.is_partial && !known.is_partial => {}
            (known, Some(snapshot)) => *known = Some(snapshot),
            (Some(known), None) => known.state = known.state.after(&access.effect).unwrap_or(known.state.clone()),
            (None, None) => {}
        }
    }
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
}

impl Default for Memory {
    fn default() -> Self {
        Self { resources: LruCache::new_unbounded(), bytes: 0, turns: LruCache::new(MAX_SESSIONS) }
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
        let (session, name) = (&access.call.session, &access.resource.name);
        let mut knowledge = self.resources.get(&key(access)).cloned().unwrap_or_default();
        let longest = wildcard_key(session, &name[..name.floor_char_boundary(MAX_PREFIX_BYTES)]);
        let prefixes = (wildcard_key(session, "").len()..=longest.len()).filter_map(|length| longest.get(..length));
        for prefix in prefixes.rev() {
            let Some(wider) = self.resources.get(prefix) else { continue };
            knowledge.records.extend(wider.records.iter().cloned());
            knowledge.snapshot = knowledge.snapshot.or_else(|| wider.snapshot.clone());
        }
        knowledge
    }

    /// Takes the accesses of a call that has ended.
    pub fn remember(&mut self, call: &Call, accesses: &[Access]) {
        // A call has one result, however many resources it names.
        let snapshot = accesses.iter().find(|access| access.is_read());
        let snapshot = snapshot.and_then(|read| Snapshot::of(read, &Arc::new(call.read_request())));
        for access in accesses.iter().filter(|access| access.saw_state() || access.is_mutation() && access.is_ok()) {
            let key = key(access);
            let mut knowledge = self.take(&key).unwrap_or_default();
            let shows_it =
                access.is_read() && (!access.resource.is_wildcard || access.rule.informs == Informs::AnyWrite);
            knowledge.learn(access, snapshot.clone().filter(|_| shows_it));
            self.bytes += knowledge.bytes(&key);
            self.resources.insert(key, knowledge);
        }
        while self.bytes > MAX_BYTES
            && let Some((key, oldest)) = self.resources.remove_lru()
        {
            self.bytes -= oldest.bytes(&key);
        }
    }

    fn take(&mut self, key: &str) -> Option<KnownState> {
        self.resources.remove(key).inspect(|knowledge| self.bytes -= knowledge.bytes(key))
    }
}

fn key(Access { call, resource, .. }: &Access) -> String {
    let exact = || format!("={}\0{}", call.session, resource.name);
    resource.prefix().map_or_else(exact, |prefix| wildcard_key(&call.session, prefix))
}

fn wildcard_key(session: &str, prefix: &str) -> String {
    format!("*{session}\0{prefix}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::gate::message::{Params, Reply};
    use crate::manifest::{Catalogue, Manifest};

    #[test]
    fn a_long_session_forgets_its_oldest_reads_and_keeps_its_latest() {
        let manifest = Manifest::parse(r#"tools.get = { op = "read", resource = "doc/{args.id}" }"#).unwrap();
        let (catalogue, mut memory, session) = (Catalogue::new(manifest.into()), Memory::default(), Name::from("s"));
        let read = |id: usize| {
            let params =
                Params { tool: "get".into(), arguments: json!({ "id": id }), raw_arguments: None, meta: json!({}) };
            let mut call = Call::new(params, &session, Moment::default(), &Arc::default());
            call.finish(0, Reply::Result(json!({ "text": "x".repeat(1 << 20) })));
            call
        };
        for call in (0..200).map(read) {
            memory.remember(&call, &catalogue.accesses(&call.record));
        }
        assert_eq!(memory.resources.len(), 127);
        let mut is_known = |id| memory.recall(&catalogue.accesses(&read(id).record)[0]).snapshot.is_some();
        assert_eq!([is_known(0), is_known(199)], [false, true]);
    }
}
