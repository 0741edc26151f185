//! Dependent calls of one turn took effect in the other order.

use foldhash::HashMap;
use serde_json::Value;

use crate::analysis::detect::formatter::Formatter;
use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::rule::{GatePrevents, GeneralWording, Rule, in_each};
use crate::analysis::detect::timeline::{NEIGHBOURS, Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::compare::shows;
use crate::analysis::meaning::{CanonicalValue, Effect, Failure, Outcome, leaves};

pub(super) const RULE: Rule = Rule {
    label: "order inversion",
    find: Some(|timelines, _| find_across(timelines).into_iter().chain(in_each(timelines, find)).collect()),
    gate_prevents: GatePrevents::ByLocking,
    setting: None,
    general: GeneralWording {
        heading: "Steps out of order",
        story: "dependent steps took effect in the wrong order",
        observed: "Calls of one turn took effect in another order than they were issued in",
        expected: "Each call should have run only after the one before it had returned.",
        harm: "The risk is a state that the agent did not mean to leave.",
        fix: "Run the calls of one turn in the order issued when they touch one resource.",
    },
};

/// How far after an inversion a retry is looked for. Beyond it, one is assumed.
const MAX_RETRY_DISTANCE: usize = 256;

fn find<'a>(timeline: &'a Timeline<'a>) -> Vec<Hit<'a>> {
    let mut issued: Vec<&TimelineEvent> =
        timeline.events.iter().filter(|event| event.is_own && event.is_mutation()).collect();
    issued.sort_by_key(|event| (event.call.turn(), event.call.position));
    let mut hits = Vec::new();
    for turn in issued.chunk_by(|a, b| a.call.turn() == b.call.turn()) {
        for (place, second) in turn.iter().enumerate() {
            let could_be_late = turn[..place]
                .iter()
                .rev()
                .take(NEIGHBOURS)
                .filter(|first| !timeline.context.is_before(first.call, second.call));
            hits.extend(
                could_be_late
                    .filter_map(|first| Inversion::new(timeline, first, second))
                    .next()
                    .map(Inversion::into_hit),
            );
        }
    }
    hits
}

/// A call failed for want of what holds its resource, such as a folder, which its own turn was still making.
fn find_across<'a>(timelines: &'a [Timeline<'a>]) -> Vec<Hit<'a>> {
    let own_mutations = || {
        let of = |timeline: &'a Timeline<'a>| timeline.events.iter().map(move |event| (timeline, event));
        timelines.iter().flat_map(of).filter(|(_, event)| event.is_own && event.is_mutation())
    };
    let failures: Vec<_> =
        own_mutations().filter(|(_, event)| event.outcome == Outcome::Failed(Failure::NotFound)).collect();
    if failures.is_empty() {
        return Vec::new();
    }
    let mut made = HashMap::default();
    for (_, event) in own_mutations().filter(|(_, event)| event.is_ok() && makes(event)) {
        let key = event.resource.keys.last().filter(|_| event.effect != Effect::Create { appends: true });
        made.extend(key.map(|key| ((event.call.turn(), key.as_str()), event)));
    }
    let inversion = |(timeline, second): (&'a Timeline<'a>, &'a TimelineEvent<'a>)| {
        let folders = second.resource.keys.iter().filter_map(|key| Some(key.rsplit_once('/')?.0));
        let names = leaves(second.call.args.value()).filter_map(Value::as_str).chain(folders);
        let first = names.filter_map(|name| made.get(&(second.call.turn(), name)).copied()).find(|first| {
            first.call.position < second.call.position && !timeline.context.is_before(first.call, second.call)
        })?;
        Some(Inversion { timeline, first, second, sign: InversionSign::SecondFailed }.into_hit())
    };
    failures.into_iter().filter_map(inversion).collect()
}

fn makes(event: &TimelineEvent) -> bool {
    matches!(event.effect, Effect::Create { .. }) || event.rule.upsert && event.effect != Effect::Delete
}

#[derive(Clone, Copy)]
struct Inversion<'a> {
    timeline: &'a Timeline<'a>,
    first: &'a TimelineEvent<'a>,
    second: &'a TimelineEvent<'a>,
    sign: InversionSign<'a>,
}

/// What shows that the second call landed first.
#[derive(Clone, Copy)]
enum InversionSign<'a> {
    /// The second failed for want of the first.
    SecondFailed,
    /// The write found nothing, since the delete had run. The end state is the one that was meant.
    FirstFailed,
    LaterObservation(&'a TimelineEvent<'a>),
}

impl<'a> Inversion<'a> {
    fn new(timeline: &'a Timeline<'a>, first: &'a TimelineEvent<'a>, second: &'a TimelineEvent<'a>) -> Option<Self> {
        let writes = |event: &TimelineEvent| {
            !matches!(event.effect, Effect::Delete | Effect::Send | Effect::Create { appends: true })
        };
        let (deletes_first, deletes_second) = (first.effect == Effect::Delete, second.effect == Effect::Delete);
        let builds_on_first =
            matches!((&first.effect, &second.effect), (Effect::Patch(a), Effect::Patch(b)) if b.builds_on(a));
        let later = |should_exist| {
            let observation = timeline.later_observation(&[first, second])?;
            (exists(observation, timeline, first)? != should_exist)
                .then_some(InversionSign::LaterObservation(observation))
        };
        let sign = match (first.outcome, second.outcome) {
            (Outcome::Ok, Outcome::Failed(Failure::NotFound)) if makes(first) || builds_on_first => {
                InversionSign::SecondFailed
            }
            (Outcome::Ok, Outcome::Failed(Failure::AlreadyExists)) if deletes_first => InversionSign::SecondFailed,
            (Outcome::Failed(Failure::NotFound), Outcome::Ok) if writes(first) && deletes_second => {
                InversionSign::FirstFailed
            }
            (Outcome::Ok, Outcome::Ok) if writes(first) && deletes_second => later(false)?,
            (Outcome::Ok, Outcome::Ok) if deletes_first && writes(second) => later(true)?,
            _ => return None,
        };
        Some(Self { timeline, first, second, sign })
    }

    /// A later call of the same session that did what the second should have done.
    fn is_mended(&self) -> bool {
        let later = self.timeline.after(self.second);
        let is_retry = |event: &TimelineEvent| {
            let same_job = (event.effect == Effect::Delete) == (self.second.effect == Effect::Delete);
            event.took_effect()
                && same_job
                && event.call.session == self.second.call.session
                && event.call.turn() != self.second.call.turn()
        };
        later.iter().take(MAX_RETRY_DISTANCE).any(is_retry) || later.len() > MAX_RETRY_DISTANCE
    }

    fn into_hit(self) -> Hit<'a> {
        let is_mended = self.is_mended();
        let did_harm = !is_mended && !matches!(self.sign, InversionSign::FirstFailed);
        // With no times they may have run in order, and with two resources something else may have been missing.
        let is_sure = self.first.call.start.is_some() && self.first.resource.name == self.second.resource.name;
        let is_sure = is_sure && !self.first.rule.is_guess() && !self.second.rule.is_guess();
        let grade =
            Grade::proven_if(did_harm && is_sure && (self.timeline.context.is_whole)(&self.second.call.session));
        let observation = if let InversionSign::LaterObservation(observation) = self.sign {
            Some(WitnessStep::evidence(observation.access))
        } else {
            None
        };
        let steps = [
            WitnessStep::culprit(self.first.access).remark("issued first"),
            WitnessStep::culprit(self.second.access).remark("landed first"),
        ];
        let kind = (Kind::OrderInversion, RaceType::NonDeterministicOrdering);
        Hit::new(kind, grade, self.timeline, steps.into_iter().chain(observation), move |formatter| {
            self.wording(formatter, is_mended)
        })
    }

    fn wording(&self, formatter: &Formatter, is_mended: bool) -> Wording {
        let (first, second) = (formatter.tool(self.first), formatter.tool(self.second));
        let deletes = self.second.effect == Effect::Delete;
        let (sign, harm) = match self.sign {
            InversionSign::SecondFailed => {
                (format!("the second failed{}", formatter.error(self.second)), "The second change was never made.")
            }
            InversionSign::FirstFailed => {
                (format!("the first failed{}", formatter.error(self.first)), "It ended deleted, as was meant.")
            }
            InversionSign::LaterObservation(_) if deletes => {
                ("it was still there afterwards".to_owned(), "What the agent takes to be deleted still exists.")
            }
            InversionSign::LaterObservation(_) => {
                ("it was gone afterwards".to_owned(), "What the agent takes to be written does not exist.")
            }
        };
        Wording {
            observed: format!(
                "{} issued {first} and then {second} in one turn{}. They took effect in the other order: {sign}.",
                formatter.subject(self.first),
                formatter.at(self.first),
            ),
            expected: format!("The second call should have run on {} only after the first had returned.", formatter.resource),
            impact: if is_mended { "A later call mended it this time." } else { harm }.to_owned(),
            fix: "Run the calls of one turn in the order issued when they touch one resource, or switch parallel tool calls off.".to_owned(),
        }
    }
}

/// Whether a read or list shows the resource to exist; `None` if it does not say.
fn exists(observation: &TimelineEvent, timeline: &Timeline, first: &TimelineEvent) -> Option<bool> {
    if !observation.is_read() {
        let key =
            timeline.resource.keys.last().filter(|_| !observation.is_own && !observation.call.result.is_absent())?;
        let name = key.rsplit('/').next().unwrap_or(key);
        return Some(observation.call.result.mentions(name));
    }
    let result = observation.result();
    let values = |field| timeline.value(observation, field).zip(timeline.value(first, field));
    let shows_what_it_wrote =
        || first.fields.each().next().and_then(values).is_some_and(|(read, written)| shows(&read, &written));
    match &observation.value {
        Some(CanonicalValue::Null) => Some(false),
        _ if result["exists"] == false || result["found"] == false => Some(false),
        // A delete may only mark a record, which then reads as something other than what was written.
        Some(_) if first.is_replace() && first.value.is_some() && !shows_what_it_wrote() => None,
        _ if observation.call.result.is_absent() || result["deleted"] == true => None,
        _ => Some(true),
    }
}
