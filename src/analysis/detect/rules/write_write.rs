//! Two mutations of one resource overlap.

use super::set_different_fields;
use crate::analysis::detect::formatter::{Formatter, duration};
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::order::overlap_nanos;
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting, in_each};
use crate::analysis::detect::timeline::{Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::{Effect, Failure, Informs, Outcome, may_be_one_repository, result_ids};

pub(super) const RULE: Rule = Rule {
    label: "overlapping writes",
    find: Some(|timelines, _| in_each(timelines, find)),
    gate_prevents: GatePrevents::ByLocking,
    setting: Some(Setting::ATOMIC),
    general: GeneralWording {
        heading: "Colliding changes",
        story: "one record was changed twice at the same moment",
        observed: "Changes to one resource overlapped",
        expected: "They should have run one at a time.",
        harm: "The risk is that one of them is lost.",
        fix: "Run calls that change one resource one at a time.",
    },
};

fn find<'a>(timeline: &'a Timeline<'a>) -> impl Iterator<Item = Hit<'a>> {
    let contenders = timeline.events.iter().filter(|event| event.took_effect() || hit_a_lock(event));
    contenders.filter_map(move |event| {
        let other = timeline.overlapping(event).find(|other| conflict(event, other))?;
        let (first, second) = if event.index < other.index { (event, other) } else { (other, event) };
        let grade = Grade::low_if(set_different_fields(first, second));
        let steps = [WitnessStep::culprit(first.access), WitnessStep::culprit(second.access).remark("overlaps")];
        Some(Hit::new((Kind::WriteWrite, RaceType::WriteAfterWrite), grade, timeline, steps, |formatter| {
            wording(formatter, first, second)
        }))
    })
}

fn hit_a_lock(event: &TimelineEvent) -> bool {
    event.is_mutation() && event.outcome == Outcome::Failed(Failure::Locked)
}

fn conflict(a: &TimelineEvent, b: &TimelineEvent) -> bool {
    let is_safe = |event: &TimelineEvent| event.rule.commutative || event.rule.atomic || event.guarded;
    let both_add = match (&a.effect, &b.effect) {
        (Effect::Send | Effect::Create { appends: true }, Effect::Send | Effect::Create { appends: true }) => true,
        (Effect::Create { .. }, Effect::Create { .. }) => {
            let (of_a, of_b) = (a.result(), b.result());
            let (of_a, of_b) = (result_ids(&of_a, a.call.args.value()), result_ids(&of_b, b.call.args.value()));
            !of_a.is_empty() && !of_b.is_empty() && of_a != of_b
        }
        _ => false,
    };
    let same_value = match (&a.effect, &b.effect) {
        (Effect::Delete, Effect::Delete) => true,
        (Effect::Replace { .. }, Effect::Replace { .. }) if a.value.is_none() && b.value.is_none() => {
            a.call.tool == b.call.tool && a.call.args == b.call.args && !a.call.args.cut && !a.call.args.is_absent()
        }
        (Effect::Replace { .. }, Effect::Replace { .. }) => a.value == b.value && a.fields == b.fields,
        _ => false,
    };
    let same_key = a.idempotency_key.is_some() && a.idempotency_key == b.idempotency_key;
    // The repositories of a host share some timelines.
    let folders = a
        .resource
        .keys
        .first()
        .zip(b.resource.keys.first())
        .filter(|_| a.rule.informs == Informs::Git && a.resource.name == b.resource.name);
    let are_apart = folders.is_some_and(|(a, b)| !may_be_one_repository(a, b));
    !(is_safe(a) && is_safe(b) || both_add || same_value || same_key || are_apart)
}

fn wording(formatter: &Formatter, first: &TimelineEvent, second: &TimelineEvent) -> Wording {
    let overlap = overlap_nanos(first.call, second.call)
        .map_or_else(String::new, |nanos| format!(", overlapping for {}", duration(nanos)));
    let other = if first.call.actor == second.call.actor { "another of its calls" } else { formatter.who(second) };
    let impact = match () {
        () if hit_a_lock(first) || hit_a_lock(second) => "One call held a lock, so the other was not carried out.",
        () if set_different_fields(first, second) => {
            "They set different fields, so nothing is lost unless the tool stores the whole record."
        }
        () if first.is_replace() || second.is_replace() => {
            "The result depends on which call landed last, which the trace does not show."
        }
        () => "If the tool reads, changes and writes back without a lock, one of the changes can be lost.",
    };
    Wording {
        observed: format!(
            "{} {}{} while {other} {}{overlap}.",
            formatter.subject(first),
            formatter.action(first),
            formatter.at(first),
            formatter.action(second)
        ),
        expected: format!("Changes to {} should run one at a time.", formatter.resource),
        impact: impact.to_owned(),
        fix: format!(
            "Run calls that change one resource one at a time. If overlapping calls of {} are safe, say atomic = true in the manifest.",
            formatter.tools(first, second)
        ),
    }
}
