//! A session changed a resource that it had never looked at.

use foldhash::HashMap;
use serde_json::Value;

use crate::analysis::detect::formatter::Formatter;
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting, in_each};
use crate::analysis::detect::timeline::{Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::{Access, Effect, Informs, System};
use crate::analysis::trace::Payload;
use crate::analysis::trace::text::has_name;

pub(super) const RULE: Rule = Rule {
    label: "write without a read",
    find: Some(|timelines, _| in_each(timelines, find)),
    gate_prevents: GatePrevents::Always,
    setting: Some(Setting::BLIND),
    general: GeneralWording {
        heading: "Changes made blind",
        story: "the agent changed a record that it had not looked at",
        observed: "A session changed what it had never read",
        expected: "The agent should have read it first.",
        harm: "The risk is that it replaced something that mattered.",
        fix: "Have the agent read before it calls {tool}, or say blind = true in the manifest.",
    },
};

/// How many of an actor's last calls are searched for what it changed.
const CALLS_SEARCHED: usize = 32;
/// A shorter line may be anywhere by chance.
const MIN_TELLING_BYTES: usize = 8;

pub(super) fn find<'a>(timeline: &'a Timeline<'a>) -> Vec<Hit<'a>> {
    if !timeline.events.iter().any(|event| needs_a_read(timeline, event)) {
        return Vec::new();
    }
    let mut first_read = HashMap::<(&str, bool), &TimelineEvent>::default();
    for observation in timeline.events.iter().filter(|event| counts_as_read(event)) {
        first_read
            .entry((
                &observation.call.session,
                observation.is_observation() && observation.rule.informs == Informs::Git,
            ))
            .or_insert(observation);
    }
    let had_read = |write: &TimelineEvent| {
        let observations = [false, write.rule.informs == Informs::Git]
            .into_iter()
            .filter_map(|is_git| first_read.get(&(&*write.call.session, is_git)));
        observations.into_iter().any(|observation| {
            observation.index != write.index && !timeline.context.is_before(write.call, observation.call)
        })
    };

    let mut hits = Vec::new();
    let mut proof_of_existence = None;
    for event in &timeline.events {
        if needs_a_read(timeline, event) && !had_read(event) && (timeline.context.is_whole)(&event.call.session) {
            let sign = proof_of_existence
                .filter(|sign: &&TimelineEvent| event.rule.upsert && timeline.context.is_before(sign.call, event.call));
            let has_replaced =
                !event.rule.upsert || sign.is_some() || event.effect == (Effect::Replace { overwrote: true });
            if let Some(grade) = has_replaced.then(|| grade(timeline, event)).flatten() {
                let steps = sign
                    .map(|sign| WitnessStep::evidence(sign.access))
                    .into_iter()
                    .chain([WitnessStep::culprit(event.access).remark("never read")]);
                let kind = (Kind::WriteWithoutRead, RaceType::MissingSynchronization);
                hits.push(Hit::new(kind, grade, timeline, steps, move |formatter| wording(formatter, event, sign)));
            }
        }
        if event.is_own && (event.saw_state() || event.took_effect()) {
            let exists = event.is_ok()
                && event.effect != Effect::Delete
                && event.value != Some(crate::analysis::meaning::CanonicalValue::Null);
            proof_of_existence = exists.then_some(event);
        }
    }
    hits
}

fn needs_a_read(timeline: &Timeline, event: &TimelineEvent) -> bool {
    // An export lacks the reads of other resources, from which it was inferred that this sort can be read.
    let exported_for = timeline.context.history.exported_for(&event.call.trace_id, &event.call.id);
    let was_readable =
        event.rule.is_inferred() && exported_for.iter().any(|found| found.kind == Kind::WriteWithoutRead.name());
    let is_exempt = event.rule.is_blind() && !was_readable || event.guarded || matches!(event.effect, Effect::Delta(_));
    event.is_own && event.took_effect() && event.basis.is_none() && !is_exempt
}

/// `None` if its actor knew what it was changing all the same.
fn grade(timeline: &Timeline, write: &TimelineEvent) -> Option<Grade> {
    let history = timeline.context.history;
    let mut before_it =
        timeline.context.accesses_of(write.index).iter().take_while(|own| !std::ptr::eq(*own, write.access));
    if before_it.any(|own| own.resource.name == write.resource.name) {
        return None;
    }
    let earlier = || {
        history
            .earlier_calls(write.index)
            .take(CALLS_SEARCHED)
            .filter(|&call| history.calls[call].turn() != write.call.turn())
    };
    let name = write.resource.keys.last().map(|key| key.rsplit('/').next().unwrap_or(key));
    if let Effect::Patch(patch) = &write.effect {
        let old = patch
            .old
            .iter()
            .flat_map(|old| old.lines())
            .map(str::trim)
            .max_by_key(|line| line.len())
            .filter(|line| line.len() >= MIN_TELLING_BYTES);
        let quoted = old.map(|line| Value::from(line).to_string());
        let was_shown = quoted.is_some_and(|line| {
            earlier().any(|call| history.calls[call].result.json().contains(&line[1..line.len() - 1]))
        });
        return (!was_shown).then_some(Grade::Low);
    }
    let Some(name) = name else { return Some(Grade::Medium) };
    let mut has_seen_its_name = false;
    for index in earlier() {
        let (call, accesses) = (&history.calls[index], timeline.context.accesses_of(index));
        let holds = |payload: &Payload| has_name(payload.json(), name);
        let lists_its_folder = |list: &Access| {
            list.effect == Effect::List { partial: false }
                && list.resource.covers(&write.resource)
                && list.is_acknowledged()
                && !call.result.cut
        };
        let was_absent = write.rule.upsert
            && write.effect != Effect::Delete
            && accesses.iter().any(lists_its_folder)
            && !holds(&call.result)
            && timeline.mutation_before(write).is_none();
        // User 42 is not order 42, so a result that only repeats its call's key says nothing.
        let gives_its_name = holds(&call.result) && !holds(&call.args);
        if was_absent || gives_its_name && accesses.iter().any(Access::is_addition) {
            return None;
        }
        // A folder's listing says nothing of a file. A call that was given its name and is not understood may have shown it.
        has_seen_its_name |= if write.resource.system == System::Host {
            accesses.is_empty() && holds(&call.args)
        } else {
            gives_its_name
        };
    }
    // A statement says which columns it sets, and leaves the rest of the row alone.
    Some(Grade::low_if(has_seen_its_name || write.is_statement() && write.fields.names().is_some()))
}

/// It read, listed or created the resource.
fn counts_as_read(event: &TimelineEvent) -> bool {
    let made_it = matches!(event.effect, Effect::Create { .. })
        || event.rule.upsert && event.effect == Effect::Replace { overwrote: false };
    event.saw_state() && event.rule.informs != Informs::NoWrite || event.took_effect() && made_it
}

fn wording(formatter: &Formatter, write: &TimelineEvent, sign: Option<&TimelineEvent>) -> Wording {
    let existed = sign.map_or_else(String::new, |sign| {
        format!(" It already existed: {} {}{}.", formatter.who(sign), formatter.did(sign), formatter.at(sign))
    });
    Wording {
        observed: format!(
            "{} {}{} without ever having read it.{existed}",
            formatter.subject(write),
            formatter.did(write),
            formatter.at(write)
        ),
        expected: format!("The agent should have read {} before changing it.", formatter.resource),
        impact: "The change was made without knowing what it replaced.".to_owned(),
        fix: format!(
            "Have the agent read before it calls {0}. If {0} needs no read, say blind = true in the manifest.",
            formatter.tool(write)
        ),
    }
}
