//! Between one actor's selecting shared state and its using it, another selected something else.

use foldhash::HashMap;
use serde_json::Value;

use crate::analysis::detect::formatter::Formatter;
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, in_each};
use crate::analysis::detect::timeline::{Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::{Effect, Informs, Outcome, leaves, may_be_one_repository};
use crate::analysis::trace::ActorId;

pub(super) const RULE: Rule = Rule {
    label: "context hijack",
    find: Some(|timelines, _| in_each(timelines, find)),
    gate_prevents: GatePrevents::Never,
    setting: None,
    general: GeneralWording {
        heading: "Shared state switched",
        story: "one agent switched what another was working in",
        observed: "One agent switched shared state while another relied on it",
        expected: "The state should still have held what the first agent selected.",
        harm: "The risk is that a call acted on the other agent's selection.",
        fix: "Give each agent its own state, or have each call name what it acts on.",
    },
};

/// How far down the selections a use looks for the one that it acts on.
const MAX_DEPTH: usize = 64;

fn find<'a>(timeline: &'a Timeline<'a>) -> Vec<Hit<'a>> {
    // Selections stack up, so that taking the top one away brings back the one before.
    let mut selections = Vec::<&TimelineEvent>::new();
    let mut by_actor = HashMap::<ActorId, Vec<&TimelineEvent>>::default();
    let mut hits = Vec::new();
    for event in &timeline.events {
        let ran = matches!(event.outcome, Outcome::Ok | Outcome::Unknown);
        match event.effect {
            Effect::Select if ran => {
                selections.push(event);
                by_actor.entry(event.call.actor).or_default().push(event);
            }
            // A use that failed counts too: the other's selection may be why.
            Effect::Use { pops } => {
                let Some((place, current)) = top(&selections, event) else { continue };
                let own = by_actor.get(&event.call.actor).and_then(|own| top(own, event)).map(|(_, own)| own);
                if let Some(own) = own.filter(|own| is_hijacked(timeline, own, current, event)) {
                    let steps = [
                        WitnessStep::evidence(own.access),
                        WitnessStep::culprit(current.access).remark("takes over"),
                        WitnessStep::evidence(event.access),
                    ];
                    let kind = (Kind::ContextHijack, RaceType::NonDeterministicOrdering);
                    hits.push(Hit::new(kind, Grade::Medium, timeline, steps, move |formatter| {
                        wording(formatter, own, current, event)
                    }));
                }
                if pops && ran {
                    selections.remove(place);
                    let of_its_actor = by_actor.entry(current.call.actor).or_default();
                    if let Some((place, _)) = top(of_its_actor, event) {
                        of_its_actor.remove(place);
                    }
                }
            }
            _ => {}
        }
    }
    hits
}

/// The latest selection that `using` could act on, and its place. A host's stashes share a timeline.
fn top<'a>(selections: &[&'a TimelineEvent<'a>], using: &TimelineEvent) -> Option<(usize, &'a TimelineEvent<'a>)> {
    let is_within_reach = |selection: &TimelineEvent| {
        let folders = selection.resource.keys.first().zip(using.resource.keys.first());
        using.rule.informs != Informs::Git || folders.is_none_or(|(a, b)| may_be_one_repository(a, b))
    };
    selections.iter().copied().enumerate().rev().take(MAX_DEPTH).find(|(_, selection)| is_within_reach(selection))
}

fn is_hijacked(timeline: &Timeline, own: &TimelineEvent, current: &TimelineEvent, using: &TimelineEvent) -> bool {
    let is_the_same = own.value.is_some() && own.value == current.value;
    current.call.actor != using.call.actor
        && !is_the_same
        && !timeline.context.is_before(using.call, current.call)
        && (!names(using, own) || names(using, current))
}

/// Whether a result names what was selected. If it names only its actor's own choice, the state is not shared.
fn names(using: &TimelineEvent, selection: &TimelineEvent) -> bool {
    let Some(selected) = selection.value.as_ref().filter(|value| value.number().is_none()) else { return false };
    let selected = selected.to_string();
    let is_selected = |word: &str| word.trim_end_matches('/') == selected.trim_end_matches('/');
    leaves(&using.result()).filter_map(Value::as_str).flat_map(str::split_whitespace).any(is_selected)
}

fn wording(formatter: &Formatter, own: &TimelineEvent, other: &TimelineEvent, using: &TimelineEvent) -> Wording {
    let selected = |select: &TimelineEvent, unknown: &str| {
        select.value.as_ref().map_or_else(|| unknown.to_owned(), |value| formatter.value(value))
    };
    Wording {
        observed: format!(
            "{} selected {}{}. Before it used that{}, {} selected {}{}.",
            formatter.subject(own),
            selected(own, "its own state"),
            formatter.at(own),
            formatter.at(using),
            formatter.who(other),
            selected(other, "its own"),
            formatter.at(other),
        ),
        expected: format!("{} should still have held what {} selected.", formatter.resource, formatter.who(own)),
        impact: format!("Its call of {} acted on what {} had selected.", formatter.tool(using), formatter.who(other)),
        fix: format!(
            "Give each agent its own {}, or have {} name what it acts on.",
            formatter.resource,
            formatter.tool(using)
        ),
    }
}
