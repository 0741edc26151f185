//! One resource's accesses in time order, with the questions that rules ask of them.

use std::ops::Deref;

use serde_json::Value;

use super::Context;
use super::basis::{ActorKnowledge, Basis};
use super::order::Order;
use super::partition::Partition;
use super::versions::accepted_late;
use crate::analysis::meaning::{Access, Effect, Outcome, Resource};

/// How many mutations on each side of a call are compared with it. In a pile-up, these link all the rest.
pub(super) const NEIGHBOURS: usize = 8;

/// An access, with what its timeline knows of it.
pub(super) struct TimelineEvent<'a> {
    pub(super) access: &'a Access<'a>,
    /// Set only for a mutation.
    pub(super) basis: Option<Basis<'a>>,
    /// It presented a version, and nothing shows that its store accepts old ones.
    pub(super) guarded: bool,
    pub(super) reliance: Reliance,
    /// It names this very resource, and not a wildcard above it.
    pub(super) is_own: bool,
}

/// Whether a write was decided from an access.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reliance {
    #[default]
    None,
    /// Only writes that would be refused if it was out of date.
    Checked,
    Unchecked,
}

impl<'a> Deref for TimelineEvent<'a> {
    type Target = Access<'a>;

    fn deref(&self) -> &Self::Target {
        self.access
    }
}

impl<'a> TimelineEvent<'a> {
    /// The basis of a replace that took effect and that nothing protects from a stale one.
    pub(super) fn unprotected_basis(&self) -> Option<Basis<'a>> {
        self.basis.filter(|_| self.is_replace() && self.took_effect() && !self.rule.is_blind() && !self.guarded)
    }
}

pub(crate) struct Timeline<'a> {
    pub(super) resource: &'a Resource,
    pub(super) partition: Partition<'a>,
    pub(super) context: Context<'a>,
    /// In order of their start.
    pub(super) events: Vec<TimelineEvent<'a>>,
    /// The mutations that took effect, in the same order.
    mutations: Box<[Mutation]>,
    /// The whole reads.
    reads: Box<[usize]>,
    /// The whole lists.
    lists: Box<[usize]>,
    /// The mutations that may or may not have taken effect.
    unknowns: Box<[usize]>,
}

struct Mutation {
    event: usize,
    /// The event that ends last among this mutation and those before it.
    longest: usize,
}

impl<'a> Timeline<'a> {
    pub(super) fn new(
        resource: &'a Resource,
        partition: Partition<'a>,
        accesses: Vec<&'a Access<'a>>,
        context: Context<'a>,
    ) -> Self {
        let events = events(resource, &accesses, context);
        let (mut mutations, mut reads, mut lists) = (Vec::<Mutation>::new(), Vec::new(), Vec::new());
        for (place, event) in events.iter().enumerate() {
            let is_whole = event.saw_state() && !event.call.result.cut;
            match event.effect {
                Effect::Read { partial: false } if is_whole && event.is_own => reads.push(place),
                Effect::List { partial: false } if is_whole && event.is_ok() => lists.push(place),
                _ if event.took_effect() => {
                    let earlier = mutations.last().map(|last| last.longest);
                    let longest = earlier.filter(|&earlier| events[earlier].call.during.end > event.call.during.end);
                    mutations.push(Mutation { event: place, longest: longest.unwrap_or(place) });
                }
                _ => {}
            }
        }
        let unknowns =
            mutations.iter().map(|mutation| mutation.event).filter(|&event| !events[event].is_ok()).collect();
        let (mutations, reads, lists) = (mutations.into(), reads.into(), lists.into());
        Self { resource, partition, context, events, mutations, reads, lists, unknowns }
    }

    /// What an access says that a field holds, or the whole resource.
    pub(super) fn value(&self, access: &Access, field: Option<&str>) -> Option<Value> {
        access.value_in(self.resource, field)
    }

    /// Whether a mutation of unknown outcome could have landed from `first` to `last`. One can land as late as it is retried.
    pub(super) fn has_unknown_within(&self, first: &Access, last: &Access) -> bool {
        let delay = i64::try_from(self.context.manifest.duplicate_window.as_nanos()).unwrap_or(i64::MAX);
        let begun =
            self.unknowns.partition_point(|&event| self.events[event].call.during.start <= last.call.during.end);
        let mut unknowns = self.unknowns[..begun].iter().rev().take(NEIGHBOURS).map(|&event| self.events[event].call);
        unknowns.any(|call| call.never_ended || call.during.end.saturating_add(delay) >= first.call.during.start)
    }

    /// The mutations that took effect, or may have, in order of their start.
    pub(super) fn mutations(&self) -> impl DoubleEndedIterator<Item = &TimelineEvent<'a>> {
        self.mutations.iter().map(|mutation| &self.events[mutation.event])
    }

    /// The mutation by the call at this place in the history, if it took effect.
    pub(super) fn mutation_of(&self, call: usize) -> Option<&TimelineEvent<'a>> {
        let mutation = self.mutations.get(self.mutations_before(call))?;
        Some(&self.events[mutation.event]).filter(|event| event.index == call)
    }

    /// The mutations that start after `first` and before `last`.
    pub(super) fn mutations_between(
        &self,
        first: &Access,
        last: &Access,
    ) -> impl DoubleEndedIterator<Item = &TimelineEvent<'a>> + ExactSizeIterator + Clone + use<'_, 'a> {
        let between = self.mutations_before(first.index + 1)..self.mutations_before(last.index);
        self.mutations.get(between).unwrap_or_default().iter().map(|mutation| &self.events[mutation.event])
    }

    /// The last mutation to start before `access`.
    pub(super) fn mutation_before(&self, access: &Access) -> Option<&TimelineEvent<'a>> {
        Some(&self.events[self.mutations[..self.mutations_before(access.index)].last()?.event])
    }

    /// The last whole read to start before `access`.
    pub(super) fn read_before(&self, access: &Access) -> Option<&TimelineEvent<'a>> {
        let earlier = self.reads.partition_point(|&read| self.events[read].index < access.index);
        Some(&self.events[*self.reads[..earlier].last()?])
    }

    /// Whether no mutation could have landed from the start of `first` to the end of `last`, but for `last` itself.
    pub(super) fn is_quiet(&self, first: &Access, last: &Access) -> bool {
        let is_outside = |other: &TimelineEvent| {
            other.index == last.index
                || self.context.is_before(other.call, first.call)
                || self.context.is_before(last.call, other.call)
        };
        self.mutations_near(first).all(is_outside) && !self.has_unknown_within(first, last)
    }

    /// Mutations of other calls that started near `access`, or long before and may still be running. Nearest first.
    pub(super) fn mutations_near(&self, access: &Access) -> impl Iterator<Item = &TimelineEvent<'a>> {
        let (earlier, later) = self.mutations.split_at(self.mutations_before(access.index));
        let (far, near) = earlier.split_at(earlier.len().saturating_sub(NEIGHBOURS));
        let near = near.iter().rev().chain(later.iter().take(NEIGHBOURS + 1)).map(|mutation| mutation.event);
        near.chain(far.last().map(|far| far.longest))
            .map(|place| &self.events[place])
            .filter(move |other| other.index != access.index)
    }

    /// Agents' mutations that surely overlap `event`.
    pub(super) fn overlapping(&self, event: &TimelineEvent) -> impl Iterator<Item = &TimelineEvent<'a>> {
        self.mutations_near(event).filter(move |other| {
            (event.is_own || other.is_own)
                && !(event.is_outside_change() || other.is_outside_change())
                && self.context.order(event.call, other.call) == Order::Overlap
        })
    }

    /// The first whole read after `calls`, if no other mutation is among them, between, or beside it.
    pub(super) fn later_read(&self, calls: &[&TimelineEvent]) -> Option<&TimelineEvent<'a>> {
        self.later(&self.reads, calls)
    }

    /// The later read, or else a list that is placed as well. A list shows only whether something exists.
    pub(super) fn later_observation(&self, calls: &[&TimelineEvent]) -> Option<&TimelineEvent<'a>> {
        self.later_read(calls).or_else(|| self.later(&self.lists, calls))
    }

    fn later(&self, observations: &[usize], calls: &[&TimelineEvent]) -> Option<&TimelineEvent<'a>> {
        let first = calls.iter().min_by_key(|call| call.index)?;
        let end = calls.iter().map(|call| (call.call.during.end, call.index)).max()?;
        let next = observations.partition_point(|&observation| {
            (self.events[observation].call.during.start, self.events[observation].index) <= end
        });
        let observation = &self.events[*observations.get(next)?];

        let (earlier, rest) = self.mutations.split_at(self.mutations_before(first.index));
        let mut others = rest
            .iter()
            .map(|mutation| &self.events[mutation.event])
            .skip(calls.iter().filter(|call| call.took_effect()).count());
        let is_undisturbed =
            earlier.last().is_none_or(|last| self.context.is_before(self.events[last.longest].call, first.call))
                && others.next().is_none_or(|next| self.context.is_before(observation.call, next.call));
        (is_undisturbed && calls.iter().all(|call| self.context.is_before(call.call, observation.call)))
            .then_some(observation)
    }

    /// What a field held when `first` started, with the read or replace that says so.
    pub(super) fn value_before(
        &self,
        first: &TimelineEvent,
        field: Option<&str>,
    ) -> Option<(&TimelineEvent<'a>, Value)> {
        let is_before = |a: &TimelineEvent, b: &TimelineEvent| self.context.is_before(a.call, b.call);
        let earlier = &self.mutations[..self.mutations_before(first.index)];
        let settled_by = |mutations: &[Mutation], event| {
            mutations.last().is_none_or(|last| is_before(&self.events[last.longest], event))
        };

        let reads = &self.reads[..self.reads.partition_point(|&read| self.events[read].index < first.index)];
        let mut reads = reads.iter().rev().take(NEIGHBOURS).map(|&read| &self.events[read]);
        let source = reads.find(|read| is_before(read, first) && settled_by(earlier, read)).or_else(|| {
            let (last, rest) = earlier.split_last()?;
            let last = &self.events[last.event];
            (last.is_replace() && last.is_ok() && is_before(last, first) && settled_by(rest, last)).then_some(last)
        })?;
        Some((source, self.value(source, field)?))
    }

    /// The events after `access`, in order of their start.
    pub(super) fn after(&self, access: &Access) -> &[TimelineEvent<'a>] {
        &self.events[self.events.partition_point(|event| event.index <= access.index)..]
    }

    fn mutations_before(&self, call: usize) -> usize {
        self.mutations.partition_point(|mutation| self.events[mutation.event].index < call)
    }
}

fn events<'a>(resource: &Resource, accesses: &[&'a Access<'a>], context: Context) -> Vec<TimelineEvent<'a>> {
    let knowledge = ActorKnowledge::new(accesses);
    let accepted_late = accepted_late(accesses, context);
    let event = |&access: &&'a Access<'a>| TimelineEvent {
        access,
        basis: access.is_mutation().then(|| knowledge.basis(access, context)).flatten(),
        guarded: access.is_mutation() && access.version.is_some() && !accepted_late.contains(&access.index),
        reliance: Reliance::None,
        is_own: access.resource.name == resource.name,
    };
    let mut events: Vec<TimelineEvent> = accesses.iter().map(event).collect();
    for place in 0..events.len() {
        let write = &events[place];
        let Some(basis) = write.basis.map(|basis| basis.access.index) else { continue };
        let reliance = match () {
            () if write.guarded || write.outcome == Outcome::Refused => Reliance::Checked,
            () if write.took_effect() && !write.rule.is_blind() => Reliance::Unchecked,
            () => continue,
        };
        let first = events.partition_point(|event| event.index < basis);
        for event in events[first..].iter_mut().take_while(|event| event.index == basis) {
            event.reliance = reliance.max(event.reliance);
        }
    }
    events
}
