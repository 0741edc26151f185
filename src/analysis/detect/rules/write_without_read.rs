//! A session changed a resource that it had never looked at.

use foldhash::HashMap;

use crate::analysis::detect::formatter::Formatter;
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, Setting, in_each};
use crate::analysis::detect::timeline::{Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::{Effect, Informs};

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
            if !event.rule.upsert || sign.is_some() || event.effect == (Effect::Replace { overwrote: true }) {
                let steps = sign
                    .map(|sign| WitnessStep::evidence(sign.access))
                    .into_iter()
                    .chain([WitnessStep::culprit(event.access).remark("never read")]);
                let kind = (Kind::WriteWithoutRead, RaceType::MissingSynchronization);
                hits.push(Hit::new(kind, Grade::Medium, timeline, steps, move |formatter| {
                    wording(formatter, event, sign)
                }));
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
        event.rule.inferred && exported_for.iter().any(|found| found.kind == Kind::WriteWithoutRead.name());
    let is_exempt = event.rule.is_blind() && !was_readable || event.guarded || matches!(event.effect, Effect::Delta(_));
    event.is_own && event.took_effect() && event.basis.is_none() && !is_exempt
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
