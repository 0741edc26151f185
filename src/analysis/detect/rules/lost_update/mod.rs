//! A replace overwrote a mutation that its basis had not seen.

mod lost_patch;
mod proof;
mod wording;

use super::set_different_fields;
use crate::analysis::detect::basis::Basis;
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep};
use crate::analysis::detect::order::{Order, are_untimed_siblings};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting, in_each};
use crate::analysis::detect::timeline::{Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::{Access, Effect};
use rust_decimal::Decimal;

pub(super) const RULE: Rule = Rule {
    label: "lost update",
    find: Some(|timelines, _| in_each(timelines, |timeline| find(timeline).chain(lost_patch::find(timeline)))),
    gate_prevents: GatePrevents::ByLocking,
    setting: Some(Setting::BLIND),
    general: GeneralWording {
        heading: "Lost updates",
        story: "one agent's change was overwritten by another's",
        observed: "One change was made without sight of another",
        expected: "Each write should have started from the current state, or been refused.",
        harm: "The risk is that a change is gone although its call reported success.",
        fix: "Have {tool} make its change in one atomic step, or take the version from the read.",
    },
};

fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    let finished = Finished::new(timeline);
    timeline.mutations().filter_map(move |write| {
        let basis = write.unprotected_basis()?;
        let order = |other: &TimelineEvent| timeline.context.order(other.call, write.call);
        let is_rival = |other: &&TimelineEvent| match order(other) {
            Order::Overlap => other.call.actor != write.call.actor || other.call.turn() == write.call.turn(),
            Order::Unsure => other.call.actor != write.call.actor || are_untimed_siblings(other.call, write.call),
            Order::Before | Order::After => false,
        };
        let rivals = finished.last_by_another(write).into_iter().chain(timeline.mutations_near(write).filter(is_rival));
        let mut cases = rivals
            .filter(|lost| write.is_own || lost.is_own)
            .filter_map(|lost| Overwrite::new(timeline, write, basis, lost));
        let first = cases.next()?;
        Some(if first.is_proven() { first } else { cases.find(Overwrite::is_proven).unwrap_or(first) }.into_hit())
    })
}

/// The mutations in order of their end, each with the place of the last one before it by another actor.
struct Finished<'a>(Vec<(&'a TimelineEvent<'a>, Option<usize>)>);

impl<'a> Finished<'a> {
    fn new(timeline: &'a Timeline<'a>) -> Self {
        let mut finished: Vec<(&TimelineEvent, Option<usize>)> =
            timeline.mutations().map(|event| (event, None)).collect();
        finished.sort_by_key(|(event, _)| event.call.during.end);
        for place in 1..finished.len() {
            let (previous, its_other) = finished[place - 1];
            finished[place].1 =
                if previous.call.actor == finished[place].0.call.actor { its_other } else { Some(place - 1) };
        }
        Self(finished)
    }

    fn last_by_another(&self, write: &TimelineEvent) -> Option<&'a TimelineEvent<'a>> {
        let ended = self.0.partition_point(|(event, _)| event.call.during.end <= write.call.during.start);
        let &(last, other) = self.0[..ended].last()?;
        if last.call.actor == write.call.actor { Some(self.0[other?].0) } else { Some(last) }
    }
}

#[derive(Clone, Copy)]
struct Overwrite<'a> {
    timeline: &'a Timeline<'a>,
    write: &'a TimelineEvent<'a>,
    basis: Basis<'a>,
    lost: &'a TimelineEvent<'a>,
    /// The lost write surely ended before this one started.
    in_sequence: bool,
    later_read: Option<&'a TimelineEvent<'a>>,
}

impl<'a> Overwrite<'a> {
    fn new(
        timeline: &'a Timeline<'a>,
        write: &'a TimelineEvent<'a>,
        basis: Basis<'a>,
        lost: &'a TimelineEvent<'a>,
    ) -> Option<Self> {
        if !is_unseen(timeline, lost, basis.access)
            || is_restored(timeline, lost, basis.access, write)
            || is_carried(lost, write)
        {
            return None;
        }
        let in_sequence = timeline.context.is_before(lost.call, write.call);
        let later_read = timeline.later_read(&[lost, write]);
        let case = Self { timeline, write, basis, lost, in_sequence, later_read };
        if are_untimed_siblings(lost.call, write.call) {
            return case.first_issued_won().then_some(case);
        }
        // Of two overlapping writes, the one that evidently landed last is the one that overwrote.
        let ends_later = (lost.call.during.end, lost.index) > (write.call.during.end, write.index);
        let is_reversed = match (case.shows(write), case.shows(lost)) {
            (true, false) => false,
            (false, true) => true,
            _ => ends_later && case.is_mutual(),
        };
        (in_sequence || !is_reversed).then_some(case)
    }

    /// Whether the later read found this write's value.
    fn shows(&self, write: &TimelineEvent) -> bool {
        write.is_replace() && write.value.is_some() && self.later_read.is_some_and(|read| read.value == write.value)
    }

    fn first_issued_won(&self) -> bool {
        self.shows(self.write) && !self.shows(self.lost) && self.write.call.position < self.lost.call.position
    }

    fn is_one_turn(&self) -> bool {
        self.write.call.turn() == self.lost.call.turn()
    }

    /// Neither write had seen the other, so one was lost whichever landed last.
    fn is_mutual(&self) -> bool {
        self.lost.unprotected_basis().is_some_and(|basis| is_unseen(self.timeline, self.write, basis.access))
    }

    fn into_hit(self) -> Hit<'a> {
        let grade =
            if set_different_fields(self.write, self.lost) { Grade::Low } else { Grade::proven_if(self.is_proven()) };
        let is_sure = grade != Grade::Low && (self.in_sequence || self.shows(self.write));
        let lost = WitnessStep::culprit(self.lost.access).remark(if is_sure { "lost" } else { "may be lost" });
        let rival_basis = self.lost.basis.filter(|_| !self.in_sequence && self.is_mutual()).map(|basis| basis.access);
        let evidence = [Some(self.basis.access), rival_basis, self.later_read.map(|read| read.access)];
        let steps = evidence
            .into_iter()
            .flatten()
            .map(WitnessStep::evidence)
            .chain([lost, WitnessStep::culprit(self.write.access)]);
        let hit =
            Hit::new((Kind::LostUpdate, RaceType::WriteAfterRead), grade, self.timeline, steps, move |formatter| {
                self.wording(formatter)
            });
        Hit { intended: self.intent().map(|(_, intended)| intended), ..hit }
    }
}

/// Whether `basis` did not show what `mutation` did. Where they overlap, only values can tell.
fn is_unseen(timeline: &Timeline, mutation: &TimelineEvent, basis: &Access) -> bool {
    match (timeline.context.order(basis.call, mutation.call), &mutation.effect) {
        (Order::Before, _) => true,
        (Order::After, _) => false,
        _ if !basis.is_read() || basis.resource.is_wildcard => false,
        (_, Effect::Replace { .. }) => {
            basis.value.is_some() && mutation.value.is_some() && basis.value != mutation.value
        }
        (_, Effect::Patch(patch)) if basis.effect == Effect::Read { partial: false } && !basis.call.result.cut => {
            basis.content().and_then(|content| patch.is_shown_by(&content)) == Some(false)
        }
        _ => false,
    }
}

/// Whether the resource was back at the value that `basis` saw by the time of `write`.
fn is_restored(timeline: &Timeline, last: &TimelineEvent, basis: &Access, write: &TimelineEvent) -> bool {
    let mut since =
        timeline.mutations_between(basis, write).filter(|other| other.call.actor != write.call.actor).peekable();
    let deltas = |event: &TimelineEvent| {
        if let Effect::Delta(delta) = event.effect { delta.filter(|_| event.is_ok()) } else { None }
    };
    match last.effect {
        Effect::Replace { .. } => last.value.is_some() && last.value == basis.value,
        Effect::Delta(_) => since.peek().is_some() && since.map(deltas).sum::<Option<Decimal>>() == Some(Decimal::ZERO),
        _ => false,
    }
}

/// Whether `write` holds what `lost` did anyway. Two equal numbers do not count: two sales of 3 both give 97.
fn is_carried(lost: &TimelineEvent, write: &TimelineEvent) -> bool {
    match (&lost.effect, &write.value) {
        (Effect::Delete, _) => write.effect == Effect::Delete,
        (Effect::Replace { .. }, Some(value)) => value.number().is_none() && lost.value == write.value,
        (Effect::Patch(patch), Some(value)) => patch.is_shown_by(&value.to_string()) == Some(true),
        _ => false,
    }
}
