//! A replace overwrote a mutation that its basis had not seen.

use super::set_different_fields;
use crate::detect::basis::Basis;
use crate::detect::hit::{Grade, Hit, Step, Wording};
use crate::detect::order::Order;
use crate::detect::serial::partial_sums;
use crate::detect::timeline::{Event, Timeline};
use crate::detect::voice::{Voice, duration};
use crate::detect::{Kind, RaceType};
use crate::manifest::{Access, Datum, Decimal, Effect};

pub(super) fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    let finished = Finished::new(timeline);
    timeline.mutations().filter_map(move |write| {
        let basis = write.unprotected_basis()?;
        let order = |other: &Event| timeline.context.order(other.call, write.call);
        let is_rival = |other: &&Event| match order(other) {
            Order::Overlap => other.call.actor != write.call.actor || other.call.turn() == write.call.turn(),
            Order::Unsure => other.call.actor != write.call.actor,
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
struct Finished<'a>(Vec<(&'a Event<'a>, Option<usize>)>);

impl<'a> Finished<'a> {
    fn new(timeline: &'a Timeline<'a>) -> Self {
        let mut finished: Vec<(&Event, Option<usize>)> = timeline.mutations().map(|event| (event, None)).collect();
        finished.sort_by_key(|(event, _)| event.call.during.end);
        for place in 1..finished.len() {
            let (previous, its_other) = finished[place - 1];
            finished[place].1 =
                if previous.call.actor == finished[place].0.call.actor { its_other } else { Some(place - 1) };
        }
        Self(finished)
    }

    fn last_by_another(&self, write: &Event) -> Option<&'a Event<'a>> {
        let ended = self.0.partition_point(|(event, _)| event.call.during.end <= write.call.during.start);
        let &(last, other) = self.0[..ended].last()?;
        if last.call.actor == write.call.actor { Some(self.0[other?].0) } else { Some(last) }
    }
}

#[derive(Clone, Copy)]
struct Overwrite<'a> {
    timeline: &'a Timeline<'a>,
    write: &'a Event<'a>,
    basis: Basis<'a>,
    lost: &'a Event<'a>,
    /// The lost write surely ended before this one started.
    in_sequence: bool,
    later_read: Option<&'a Event<'a>>,
}

impl<'a> Overwrite<'a> {
    fn new(timeline: &'a Timeline<'a>, write: &'a Event<'a>, basis: Basis<'a>, lost: &'a Event<'a>) -> Option<Self> {
        if !is_unseen(timeline, lost, basis.access)
            || is_restored(timeline, lost, basis.access, write)
            || is_carried(lost, write)
        {
            return None;
        }
        let in_sequence = timeline.context.is_before(lost.call, write.call);
        let later_read = timeline.later_read(&[lost, write]);
        let case = Self { timeline, write, basis, lost, in_sequence, later_read };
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
    fn shows(&self, write: &Event) -> bool {
        write.is_replace() && write.value.is_some() && self.later_read.is_some_and(|read| read.value == write.value)
    }

    fn is_one_turn(&self) -> bool {
        self.write.call.turn() == self.lost.call.turn()
    }

    /// Neither write had seen the other, so one was lost whichever landed last.
    fn is_mutual(&self) -> bool {
        self.lost.unprotected_basis().is_some_and(|basis| is_unseen(self.timeline, self.write, basis.access))
    }

    fn is_proven(&self) -> bool {
        let Self { timeline, write, lost, basis, .. } = *self;
        let context = timeline.context;
        let one_field = lost.is_outside_change() || lost.field() == write.field();
        let values_differ = lost.is_replace()
            && one_field
            && lost.value.is_some()
            && write.value.is_some()
            && lost.value != write.value;
        let was_overwritten = match () {
            () if self.is_one_turn() => self.shows(write) && write.call.position < lost.call.position,
            () => self.in_sequence || self.shows(write) || self.is_mutual() && self.knew_nothing_of(lost, write),
        };
        // A third write beside the read could have hidden the lost one from it.
        let is_clearly_unseen = context.is_before(basis.access.call, lost.call)
            || timeline
                .mutations_near(lost)
                .all(|other| other.index == write.index || context.is_before(other.call, lost.call));
        let could_be_two_hosts = write.rule.local
            && write.call.session != lost.call.session
            && (write.call.origin.host.is_none() || lost.call.origin.host.is_none());
        let is_timed = write.call.session == lost.call.session
            || [write.call, lost.call, basis.access.call].iter().all(|call| call.start.is_some());
        values_differ
            && was_overwritten
            && is_clearly_unseen
            && is_timed
            && self.knew_nothing_of(write, lost)
            && !(timeline.has_unknown || could_be_two_hosts || self.may_have_been_restored())
    }

    /// Whether other mutations, landing between the two, could have put back the value that the basis saw.
    fn may_have_been_restored(&self) -> bool {
        let Self { timeline, write, lost, basis, .. } = *self;
        let is_before = |a: &Event, b: &Event| timeline.context.is_before(a.call, b.call);
        let mut others: Vec<&Event> = timeline.mutations_near(lost).chain(timeline.mutations_near(write)).collect();
        others.retain(|other| {
            ![lost.index, write.index].contains(&other.index) && !is_before(other, lost) && !is_before(write, other)
        });
        others.sort_by_key(|other| other.index);
        others.dedup_by_key(|other| other.index);

        let (mut values, mut deltas) = (vec![lost.value.as_ref()], Vec::new());
        for other in others {
            match other.effect {
                Effect::Delta(Some(delta)) => deltas.push(delta),
                Effect::Replace { .. } if other.value.is_some() => values.push(other.value.as_ref()),
                _ => return true,
            }
        }
        let seen = basis.access.value.as_ref();
        let is_reachable = |value: Option<&Datum>| {
            let distance =
                seen.and_then(Datum::number).zip(value.and_then(Datum::number)).map(|(seen, value)| seen - value);
            distance.is_some_and(|distance| partial_sums(&deltas).is_none_or(|sums| sums.contains(&distance)))
        };
        values.into_iter().any(|value| value == seen || !deltas.is_empty() && is_reachable(value))
    }

    /// Whether `write`'s actor had no way to hear of `other`: no missing call, no list, and no word from a relative.
    fn knew_nothing_of(&self, write: &Event, other: &Event) -> bool {
        let context = self.timeline.context;
        let Some(basis) = write.basis else { return false };
        let may_have_listed = basis.later_list.is_some_and(|list| !context.is_before(list.call, other.call));
        let began = context.history.actor(write.call.actor).since;
        let may_have_been_briefed = basis.access.call.actor != write.call.actor
            && other.call.session == write.call.session
            && other.call.answered() < began;
        (context.is_whole)(&write.call.session)
            && !(may_have_listed || may_have_been_briefed || context.is_delegation(write.call.actor, other.call.actor))
    }

    /// The change that the write seems to have meant, and the value that it would have left.
    fn intent(&self) -> Option<(Decimal, Decimal)> {
        let read = self.basis.access.number()?;
        let mut between = self.timeline.mutations_between(self.basis.access, self.write);
        let is_only_other = between.all(|other| other.index == self.lost.index);
        let current = match self.lost.effect {
            Effect::Delta(delta) if is_only_other => read + delta?,
            Effect::Replace { .. } if !set_different_fields(self.write, self.lost) => self.lost.number()?,
            _ => return None,
        };
        let change = self.write.number()? - read;
        Some((change, current + change))
    }

    fn into_hit(self) -> Hit<'a> {
        let grade =
            if set_different_fields(self.write, self.lost) { Grade::Low } else { Grade::proven_if(self.is_proven()) };
        let is_sure = grade != Grade::Low && (self.in_sequence || self.shows(self.write));
        let lost = Step::culprit(self.lost.access).remark(if is_sure { "lost" } else { "may be lost" });
        let rival_basis = self.lost.basis.filter(|_| !self.in_sequence && self.is_mutual()).map(|basis| basis.access);
        let evidence = [Some(self.basis.access), rival_basis, self.later_read.map(|read| read.access)];
        let steps = evidence.into_iter().flatten().map(Step::evidence).chain([lost, Step::culprit(self.write.access)]);
        let hit = Hit::new((Kind::LostUpdate, RaceType::WriteAfterRead), grade, self.timeline, steps, move |voice| {
            self.wording(voice)
        });
        Hit { intended: self.intent().map(|(_, intended)| intended), ..hit }
    }

    fn wording(&self, voice: &Voice) -> Wording {
        let Self { write, lost, basis: Basis { access: basis, .. }, .. } = *self;
        let (field, tool) = (voice.field(write), voice.tool(write));
        let change = match (&lost.effect, &lost.value) {
            (Effect::Replace { .. }, Some(value)) => {
                format!(
                    "set {} to {}",
                    voice.field(if lost.is_outside_change() { write } else { lost }),
                    voice.value(value)
                )
            }
            _ => voice.did(lost),
        };
        let source = match (&basis.effect, &basis.value) {
            (Effect::Read { .. }, Some(value)) => format!("read of {}", voice.value(value)),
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
                voice.who(write),
                voice.did(write)
            )
        } else {
            let (first, second) = (voice.subject(lost), voice.subject(write));
            format!(
                "{first} {change}{}. {second} never saw that and {}, from its {source}{age}.",
                voice.at(lost),
                voice.did(write)
            )
        };
        let impact = match self.intent() {
            Some((change, intended)) => {
                format!("If it meant a change of {}, {field} should be {intended}.", change.signed())
            }
            None if set_different_fields(write, lost) => {
                "They set different fields, so nothing is lost unless the tool stores the whole record.".to_owned()
            }
            None if self.in_sequence || self.shows(write) => {
                format!("The change by {} is gone, although its call reported success.", voice.who(lost))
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
            voice.who(write),
            voice.resource
        );
        Wording { observed, expected, impact, fix }
    }
}

/// Whether `basis` did not show what `mutation` did. Where they overlap, only values can tell.
fn is_unseen(timeline: &Timeline, mutation: &Event, basis: &Access) -> bool {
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
fn is_restored(timeline: &Timeline, last: &Event, basis: &Access, write: &Event) -> bool {
    let mut since =
        timeline.mutations_between(basis, write).filter(|other| other.call.actor != write.call.actor).peekable();
    let deltas =
        |event: &Event| if let Effect::Delta(delta) = event.effect { delta.filter(|_| event.is_ok()) } else { None };
    match last.effect {
        Effect::Replace { .. } => last.value.is_some() && last.value == basis.value,
        Effect::Delta(_) => since.peek().is_some() && since.map(deltas).sum::<Option<Decimal>>() == Some(Decimal::ZERO),
        _ => false,
    }
}

/// Whether `write` holds what `lost` did anyway. Two equal numbers do not count: two sales of 3 both give 97.
fn is_carried(lost: &Event, write: &Event) -> bool {
    match (&lost.effect, &write.value) {
        (Effect::Delete, _) => write.effect == Effect::Delete,
        (Effect::Replace { .. }, Some(value)) => value.number().is_none() && lost.value == write.value,
        (Effect::Patch(patch), Some(value)) => patch.is_shown_by(&value.to_string()) == Some(true),
        _ => false,
    }
}
