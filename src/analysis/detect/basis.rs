//! What an actor knew of a resource when it decided on a write.

use super::Context;
use crate::analysis::meaning::{Access, Effect, Informs, lines_shown};
use crate::analysis::trace::{ActorId, Moment, ToolCall};

/// How many of an actor's accesses to other fields may lie between a write and its basis.
const MAX_RECALLED: usize = 32;

/// The access that a write was decided from.
#[derive(Clone, Copy)]
pub(super) struct Basis<'a> {
    pub(super) access: &'a Access<'a>,
    /// Its actor never saw the whole resource.
    pub(super) only_partial: bool,
    /// A later list, which ranks below a read but may have shown a newer value.
    pub(super) later_list: Option<&'a Access<'a>>,
}

/// Accesses in the order in which their results came back.
#[derive(Default)]
pub(super) struct KnownAccesses<'a>(Vec<&'a Access<'a>>);

impl<'a> KnownAccesses<'a> {
    pub(super) fn remember(&mut self, access: &'a Access<'a>) {
        self.0.push(access);
    }

    /// Call this between the last `remember` and the first `before`.
    pub(super) fn settle(&mut self) {
        self.0.sort_by_key(|access| access.call.answered());
    }

    pub(super) fn before(&self, cutoff: Moment) -> Option<&'a Access<'a>> {
        let known = self.0.partition_point(|access| access.call.answered() < cutoff);
        self.0[..known].last().copied()
    }
}

/// Whose results a call was decided from, and up to when: its actor's, then each parent's until it delegated.
pub(super) fn cutoffs(call: &ToolCall, context: Context) -> impl Iterator<Item = (ActorId, Moment)> {
    context
        .history
        .lineage(call.actor)
        .scan(call.decided, |cutoff, (id, actor)| Some((id, std::mem::replace(cutoff, actor.since))))
}

/// How much an access tells its actor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ReadKind {
    /// A whole read, or its own replace.
    Whole,
    Partial,
    /// A git command's view, which informs only git commands.
    Git,
    List,
    /// Its own create or patch.
    Touch,
}

impl ReadKind {
    fn of(access: &Access) -> Option<Self> {
        if !(access.saw_state() || access.is_mutation() && access.is_ok()) {
            return None;
        }
        match (&access.effect, access.rule.informs) {
            (Effect::Read { .. } | Effect::List { .. }, Informs::NoWrite) | (Effect::Send, _) => None,
            (Effect::Read { .. } | Effect::List { .. }, Informs::Git) => Some(Self::Git),
            (Effect::Read { partial: true }, _) => Some(Self::Partial),
            (Effect::List { .. }, _) => Some(Self::List),
            // Resetting a folder does not show its agent what each file now holds.
            _ if access.is_replace() && access.resource.is_wildcard => Some(Self::Git),
            _ if access.is_read() || access.is_replace() => Some(Self::Whole),
            _ => Some(Self::Touch),
        }
    }
}

/// What each actor learned of one resource, sorted by who learned it, how and when.
pub(super) struct ActorKnowledge<'a>(Vec<((ActorId, ReadKind, Moment), &'a Access<'a>)>);

impl<'a> ActorKnowledge<'a> {
    pub(super) fn new(accesses: &[&'a Access<'a>]) -> Self {
        let memory = |&access: &&'a Access<'a>| {
            Some(((access.call.actor, ReadKind::of(access)?, access.call.answered()), access))
        };
        let mut knowledge: Vec<_> = accesses.iter().filter_map(memory).collect();
        knowledge.sort_by_key(|(key, _)| *key);
        Self(knowledge)
    }

    /// The actor's latest read or own replace; failing that, its list, create or patch; failing that, its parent's.
    pub(super) fn basis(&self, write: &Access, context: Context) -> Option<Basis<'a>> {
        cutoffs(write.call, context).find_map(|(actor, cutoff)| {
            let own = &self.0[self.0.partition_point(|(key, _)| key.0 < actor)..];
            let own = &own[..own.partition_point(|(key, _)| key.0 == actor)];
            // What showed the fields that are written, and else what showed others.
            let recall = |read_kind| {
                let known = own.partition_point(|(key, _)| *key < (actor, read_kind, cutoff));
                let recent = own[..known].iter().rev().take(MAX_RECALLED).take_while(|(key, _)| key.1 == read_kind);
                let mut recent = recent.map(|(_, access)| *access);
                let of_its_fields = recent.clone().find(|it| it.fields.overlap(&write.fields));
                of_its_fields.or_else(|| recent.clone().find(|it| it.is_observation())).or_else(|| recent.next())
            };
            let latest = |accesses: [Option<&'a Access<'a>>; 3]| {
                accesses.into_iter().flatten().max_by_key(|a| a.call.answered())
            };
            let git = recall(ReadKind::Git).filter(|_| write.rule.informs == Informs::Git);
            let (whole, partial, list, touch) =
                (recall(ReadKind::Whole), recall(ReadKind::Partial), recall(ReadKind::List), recall(ReadKind::Touch));
            let access = latest([whole, partial, git]).or_else(|| latest([list, touch, None]))?;
            let has_every_page = || {
                let pages =
                    own[..own.partition_point(|(key, _)| *key < (actor, ReadKind::Partial, cutoff))].iter().rev();
                cover_all_lines(pages.map(|(_, page)| *page))
            };
            let made_it = touch.is_some_and(|touch| matches!(touch.effect, Effect::Create { .. }));
            Some(Basis {
                access,
                only_partial: partial.is_some() && whole.is_none() && git.is_none() && !made_it && !has_every_page(),
                later_list: list.filter(|list| list.call.answered() > access.call.answered()),
            })
        })
    }
}

/// Whether these reads, which say which lines they show, show all between them.
fn cover_all_lines<'a>(reads: impl Iterator<Item = &'a Access<'a>>) -> bool {
    const MAX_PAGES: usize = 64;
    let mut pages = Vec::from_iter(reads.take(MAX_PAGES).filter_map(|read| lines_shown(read.result().as_str()?)));
    pages.sort_unstable();
    let reach =
        |seen: u64, &[first, last, _]: &[u64; 3]| if first.saturating_sub(1) <= seen { seen.max(last) } else { seen };
    pages.last().is_some_and(|&[_, _, all]| pages.iter().fold(0, reach) >= all)
}
