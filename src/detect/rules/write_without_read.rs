//! A session changed a resource that it had never looked at.

use foldhash::HashMap;

use crate::detect::hit::{Grade, Hit, Step, Wording};
use crate::detect::rule::{GatePrevents, GeneralWording, Rule, Setting, in_each};
use crate::detect::timeline::{Event, Timeline};
use crate::detect::voice::Voice;
use crate::detect::{Kind, RaceType};
use crate::manifest::{Effect, Informs};

pub(super) const RULE: Rule = Rule {
    label: "write without a read",
    find: |timelines, _| in_each(timelines, find),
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
    let mut first_look = HashMap::<(&str, bool), &Event>::default();
    for look in timeline.events.iter().filter(|event| acquaints(event)) {
        first_look
            .entry((&look.call.session, look.is_observation() && look.rule.informs == Informs::Git))
            .or_insert(look);
    }
    let was_acquainted = |write: &Event| {
        let looks = [false, write.rule.informs == Informs::Git]
            .into_iter()
            .filter_map(|is_git| first_look.get(&(&*write.call.session, is_git)));
        looks.into_iter().any(|look| look.index != write.index && !timeline.context.is_before(write.call, look.call))
    };

    let mut hits = Vec::new();
    let mut sign_of_life = None;
    for event in &timeline.events {
        if needs_a_read(timeline, event) && !was_acquainted(event) && (timeline.context.is_whole)(&event.call.session) {
            let sign = sign_of_life
                .filter(|sign: &&Event| event.rule.upsert && timeline.context.is_before(sign.call, event.call));
            if !event.rule.upsert || sign.is_some() || event.effect == (Effect::Replace { overwrote: true }) {
                let steps = sign
                    .map(|sign| Step::evidence(sign.access))
                    .into_iter()
                    .chain([Step::culprit(event.access).remark("never read")]);
                let kind = (Kind::WriteWithoutRead, RaceType::MissingSynchronization);
                hits.push(Hit::new(kind, Grade::Medium, timeline, steps, move |voice| wording(voice, event, sign)));
            }
        }
        if event.is_own && (event.saw_state() || event.took_effect()) {
            let exists =
                event.is_ok() && event.effect != Effect::Delete && event.value != Some(crate::manifest::Datum::Null);
            sign_of_life = exists.then_some(event);
        }
    }
    hits
}

fn needs_a_read(timeline: &Timeline, event: &Event) -> bool {
    // An export lacks the reads of other resources, from which it was inferred that this sort can be read.
    let exported_for = timeline.context.history.exported_for(&event.call.trace_id, &event.call.id);
    let was_readable =
        event.rule.inferred && exported_for.iter().any(|found| found.kind == Kind::WriteWithoutRead.name());
    let is_exempt = event.rule.is_blind() && !was_readable || event.guarded || matches!(event.effect, Effect::Delta(_));
    event.is_own && event.took_effect() && event.basis.is_none() && !is_exempt
}

/// It read, listed or created the resource.
fn acquaints(event: &Event) -> bool {
    let made_it = matches!(event.effect, Effect::Create { .. })
        || event.rule.upsert && event.effect == Effect::Replace { overwrote: false };
    event.saw_state() && event.rule.informs != Informs::NoWrite || event.took_effect() && made_it
}

fn wording(voice: &Voice, write: &Event, sign: Option<&Event>) -> Wording {
    let existed = sign.map_or_else(String::new, |sign| {
        format!(" It already existed: {} {}{}.", voice.who(sign), voice.did(sign), voice.at(sign))
    });
    Wording {
        observed: format!(
            "{} {}{} without ever having read it.{existed}",
            voice.subject(write),
            voice.did(write),
            voice.at(write)
        ),
        expected: format!("The agent should have read {} before changing it.", voice.resource),
        impact: "The change was made without knowing what it replaced.".to_owned(),
        fix: format!(
            "Have the agent read before it calls {0}. If {0} needs no read, say blind = true in the manifest.",
            voice.tool(write)
        ),
    }
}
