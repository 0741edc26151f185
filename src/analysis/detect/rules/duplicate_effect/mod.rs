//! Something that should happen once was done twice.
//!
//! This rule looks across timelines: each of two equal creates may have made a resource of its own.

mod effects;
mod repeat;
mod request;
mod wording;

use foldhash::HashMap;
use rayon::prelude::*;

use self::repeat::Repeat;
use self::request::Request;
use crate::analysis::detect::MIN_BATCH;
use crate::analysis::detect::hit::Hit;
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting};
use crate::analysis::detect::timeline::{NEIGHBOURS, Timeline, TimelineEvent};
use crate::analysis::meaning::{CanonicalValue, Effect, Failure, Outcome, leaves, result_ids};

pub(super) const RULE: Rule = Rule {
    label: "duplicate effect",
    find: Some(|timelines, _| find(timelines)),
    gate_prevents: GatePrevents::Never,
    setting: Some(Setting {
        of_tool: false,
        condition: "only a repeat this soon is a mistake",
        line: "duplicate_window = \"10s\"",
    }),
    general: GeneralWording {
        heading: "Done twice",
        story: "something meant to happen once was done again",
        observed: "The same request was made twice",
        expected: "It should have taken effect once.",
        harm: "The risk is that it took effect twice.",
        fix: "Have {tool} take an idempotency key, and send the same key with a repeat.",
    },
};

#[derive(Clone, Copy)]
struct Call<'a> {
    event: &'a TimelineEvent<'a>,
    timeline: &'a Timeline<'a>,
    request: Option<Request>,
}

fn find<'a>(timelines: &'a [Timeline<'a>]) -> Vec<Hit<'a>> {
    let own_mutations = |timeline: &'a Timeline<'a>| {
        let events = timeline.events.iter().filter(|event| event.is_own && event.is_mutation());
        let events = events.filter(|event| is_repeatable(event) || event.rule.undoes.is_some());
        events.map(move |event| Call { event, timeline, request: None })
    };
    let mut calls: Vec<Call> = timelines.iter().flat_map(own_mutations).collect();
    calls.sort_by_key(|call| (call.event.index, std::ptr::from_ref(call.event.access)));
    // A tool's call is one request, whatever it touches. Each statement is one of its own.
    calls.dedup_by(|a, b| a.event.index == b.event.index && !a.event.is_statement());
    let repeatable = calls.par_iter_mut().with_min_len(MIN_BATCH).filter(|call| is_repeatable(call.event));
    repeatable.for_each(|call| call.request = Request::of(call.event));

    let mut alike = HashMap::<_, Vec<Call>>::default();
    let mut undoings = HashMap::<&str, Vec<&TimelineEvent>>::default();
    let mut hits = Vec::new();
    for second in calls {
        let event = second.event;
        if let Some(undone) = event.rule.undoes.as_deref().filter(|_| event.took_effect()) {
            undoings.entry(undone).or_default().push(event);
        }
        let Some(request) = second.request else { continue };
        // What is named for its session is that session's own, whatever the arguments.
        let owner = event.resource.keys.iter().find(|key| key.as_str() == event.call.session.as_str());
        let earlier = alike.entry((second.timeline.partition, event.operation(), owner, request.subject)).or_default();
        if matches!(event.outcome, Outcome::Ok | Outcome::Unknown | Outcome::Failed(Failure::AlreadyExists)) {
            let undoings = undoings.get(&*event.call.tool).map_or(&[][..], Vec::as_slice);
            let mut firsts = earlier.iter().rev().take(NEIGHBOURS).filter(|first| first.event.index != event.index);
            hits.extend(firsts.find_map(|&first| Repeat::new(first, second, undoings)).map(Repeat::into_hit));
        }
        // A call that reported a plain failure may have landed all the same.
        if matches!(event.outcome, Outcome::Ok | Outcome::Unknown | Outcome::Failed(Failure::Other)) {
            earlier.push(second);
        }
    }
    hits
}

/// Whether `undo` names what `write` changed or made, or there is nothing that it could name.
pub(in crate::analysis::detect) fn is_about(undo: &TimelineEvent, write: &TimelineEvent) -> bool {
    let result = write.result();
    let ids = result_ids(&result, write.call.args.value()).into_iter().map(|(_, id)| id.to_string());
    let names: Vec<String> = ids.chain(write.resource.keys.iter().map(ToString::to_string)).collect();
    let mut mentioned = leaves(undo.call.args.value()).map(|leaf| CanonicalValue::from(leaf).to_string());
    undo.resource.name == write.resource.name || mentioned.any(|name| names.contains(&name)) || names.is_empty()
}

fn is_repeatable(event: &TimelineEvent) -> bool {
    let appends = matches!(&event.effect, Effect::Patch(patch) if patch.old.is_empty() && !patch.new.is_empty());
    event.is_addition() || matches!(event.effect, Effect::Delta(_)) || appends
}
