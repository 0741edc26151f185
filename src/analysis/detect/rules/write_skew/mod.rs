//! Two actors each checked something and acted on it, and each act changed what the other had checked.
//!
//! This rule looks across timelines: the check is often of one resource, and each act makes another.

mod clash;

use foldhash::HashMap;

use self::clash::Clash;
use crate::analysis::detect::formatter::Formatter;
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting};
use crate::analysis::detect::timeline::{NEIGHBOURS, Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::{Access, Effect, System};

pub(super) const RULE: Rule = Rule {
    label: "write skew",
    find: Some(|timelines, _| find(timelines)),
    gate_prevents: GatePrevents::Never,
    setting: Some(Setting {
        of_tool: true,
        condition: "its calls never depend on each other",
        line: "commutative = true",
    }),
    general: GeneralWording {
        heading: "Acts on an outdated check",
        story: "two agents each checked, and then both acted",
        observed: "Two agents acted on a check that the other's act made untrue",
        expected: "The second should have seen the first one's act, or been refused.",
        harm: "The risk is that something was given out twice.",
        fix: "Have {tool} make the check itself, in one step with its act, as a unique constraint does.",
    },
};

/// How many of an actor's last reads may be the check for its act.
const CHECKS: usize = 2;

/// An act, with a read that it may have been decided from.
#[derive(Clone, Copy)]
struct Act<'a> {
    event: &'a TimelineEvent<'a>,
    timeline: &'a Timeline<'a>,
    check: &'a Access<'a>,
}

fn find<'a>(timelines: &'a [Timeline<'a>]) -> Vec<Hit<'a>> {
    let acts_of = |timeline: &'a Timeline<'a>| {
        let is_act = |it: &&TimelineEvent| {
            it.is_addition()
                || matches!(it.effect, Effect::Delta(_))
                || it.is_replace() && it.resource.system == System::Shared
        };
        let acts = timeline.mutations().filter(|it| it.is_own && it.is_ok()).filter(is_act);
        acts.flat_map(move |event| checks(timeline, event).map(move |check| Act { event, timeline, check }))
    };
    let mut acts: Vec<Act> = timelines.iter().flat_map(acts_of).collect();
    acts.sort_by_key(|act| act.event.index);

    let mut alike = HashMap::<_, Vec<Act>>::default();
    let mut hits = Vec::new();
    for second in acts {
        let Access { resource, call, .. } = second.check;
        let checked =
            (&resource.name, (resource.keys.is_empty() && !second.check.is_statement()).then(|| call.args.json()));
        let earlier = alike.entry((second.timeline.partition, second.event.operation(), checked)).or_default();
        let mut unaware = earlier.iter().rev().take(NEIGHBOURS).filter(|first| are_unaware(first, &second));
        hits.extend(unaware.find_map(|&first| Some(hit(first, second, Clash::of(first, second)?))));
        earlier.push(second);
    }
    hits
}

/// Its basis, or else its actor's last reads of other things.
fn checks<'a>(timeline: &'a Timeline<'a>, act: &'a TimelineEvent<'a>) -> impl Iterator<Item = &'a Access<'a>> {
    // A replace of what was read is for `lost_update` to judge.
    let basis = act.basis.map(|basis| basis.access).filter(|basis| basis.is_observation() && !act.is_replace());
    let others = timeline.context.looks_before(act).take(if basis.is_none() { CHECKS } else { 0 });
    basis
        .into_iter()
        .chain(others.filter(|check| act.is_addition() || !check.is_read() && check.resource.name != act.resource.name))
}

/// Neither check can have shown the other's act, and the second actor did not look again.
fn are_unaware(first: &Act, second: &Act) -> bool {
    let context = first.timeline.context;
    let (a, b) = (first.event.call, second.event.call);
    let is_again = |look: &Access| look.resource.name == second.check.resource.name && context.is_before(a, look.call);
    a.actor != b.actor
        && !context.is_before(a, second.check.call)
        && !context.is_before(b, first.check.call)
        && !context.is_delegation(a.actor, b.actor)
        && !context.looks_before(second.event).any(is_again)
}

fn hit<'a>(first: Act<'a>, second: Act<'a>, clash: Clash) -> Hit<'a> {
    let context = first.timeline.context;
    let is_sure = |act: &Act| {
        let event = act.event;
        event.is_acknowledged()
            && event.is_placed()
            && !event.rule.is_guess()
            && (context.is_whole)(&event.call.session)
    };
    let mut between = first.timeline.mutations_between(first.event, second.event).take(2 * NEIGHBOURS);
    let may_have_been_freed = between.any(|other| !other.is_addition());
    let grade =
        Grade::proven_if(clash == Clash::OnceOnly && is_sure(&first) && is_sure(&second) && !may_have_been_freed);
    let steps = [
        WitnessStep::evidence(first.check),
        WitnessStep::evidence(second.check),
        WitnessStep::culprit(first.event.access),
        WitnessStep::culprit(second.event.access).remark("its check no longer held"),
    ];
    Hit::new((Kind::WriteSkew, RaceType::WriteAfterRead), grade, first.timeline, steps, move |formatter| {
        wording(formatter, first, second, clash)
    })
}

fn wording(formatter: &Formatter, first: Act, second: Act, clash: Clash) -> Wording {
    let (check, tool) = (formatter.tool(second.check), formatter.tool(second.event));
    let (how, impact) = match clash {
        Clash::OnceOnly => ("for what may be done only once", "It was done twice."),
        Clash::SameTime => ("for the same time", "Unless there is room for both, that time is taken twice."),
        Clash::SameVacancy => ("for what both had found free", "Unless there is room for both, it is taken twice."),
        Clash::Emptied => (
            "to take out one of the two that it had found",
            "Each counted on the other's to stay, and now there is none.",
        ),
        Clash::Overspent => {
            ("for amounts that together are more than either had seen", "More may have been taken than there was.")
        }
    };
    Wording {
        observed: format!(
            "{} and {} each checked with {check}, and then each called {tool} {how}. The second check was made{}, and did not show the first call{}.",
            formatter.subject(first.event),
            formatter.who(second.event),
            formatter.at(second.check),
            formatter.at(first.event),
        ),
        expected: format!("The second call of {tool} should have been refused, or made after a new check."),
        impact: impact.to_owned(),
        fix: format!("Have {tool} make the check itself, in one step with its act, as a unique constraint does."),
    }
}
