//! A session's calls in one shape, whatever recorded them.

use chrono::{DateTime, Utc};
use foldhash::HashMap;
use serde::Serialize;

use super::checks::SessionCall;
use super::record::words_on_record;
use crate::analysis::meaning::{CanonicalValue, Outcome};
use crate::analysis::report::Detail;
use crate::analysis::trace::Time;
use crate::analysis::trace::text::one_line;

const MAX_TEXT_CHARS: usize = 240;
const MAX_CHANGES: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct SessionEvent {
    timestamp: Option<DateTime<Utc>>,
    agent_id: String,
    /// What the agent last said, or else which of its turns this was.
    plan_step: String,
    tool_name: String,
    tool_args: Option<String>,
    state_diff: Vec<Change>,
    expected_next_step: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// How many like calls in a row it stands for.
    times: usize,
    /// How many calls away the nearest anomaly is.
    #[serde(skip)]
    pub(super) distance: usize,
    /// Its call's place in the session.
    #[serde(skip)]
    place: usize,
    #[serde(skip)]
    disclosure: Disclosure,
}

/// How much of an event a model may be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Disclosure {
    /// It is about another record than any anomaly.
    Nothing,
    /// It is an anomaly in a batch, which has other records too.
    Metadata,
    /// All but the agent's words, which may be about something else.
    Values,
    Whole,
}

#[derive(Clone, Debug, Serialize)]
struct Change {
    resource: String,
    /// As the session last saw it.
    before: Option<String>,
    after: Option<String>,
}

impl SessionEvent {
    /// Decides what a model may see of it. `anomalies` are places in `steps`.
    pub(super) fn keep_to_records_of(&mut self, anomalies: &[usize], steps: &[SessionCall]) {
        let step = &steps[self.place];
        let is_anomaly = self.distance == 0;
        let is_on_record = anomalies.iter().filter_map(|place| steps[*place].record()).any(|it| step.is_about(it));
        self.disclosure = if !is_anomaly && !is_on_record {
            Disclosure::Nothing
        } else if step.accesses.len() > 1 && step.record().is_none() {
            Disclosure::Metadata
        } else if step.call.plan.is_some() && words_on_record(steps, self.place).is_none() {
            Disclosure::Values
        } else {
            Disclosure::Whole
        };
    }

    pub(super) fn for_model(self, detail: Detail) -> Option<Self> {
        let withheld = || "withheld".to_owned();
        match (self.disclosure, detail) {
            (Disclosure::Nothing, _) => None,
            (Disclosure::Metadata, _) | (_, Detail::Metadata) => {
                Some(Self { plan_step: withheld(), tool_args: None, state_diff: Vec::new(), error: None, ..self })
            }
            (Disclosure::Values, Detail::Full) => Some(Self { plan_step: withheld(), ..self }),
            (Disclosure::Whole, Detail::Full) => Some(self),
        }
    }
}

/// `anomalies` are places in `steps`, in order. Only the events within `reach` of one are made.
pub(super) fn around(steps: &[SessionCall], anomalies: &[usize], reach: usize) -> Vec<SessionEvent> {
    let distance = |place: usize| {
        let next = anomalies.partition_point(|anomaly| *anomaly < place);
        anomalies[next.saturating_sub(1)..].iter().take(2).map(|anomaly| anomaly.abs_diff(place)).min().unwrap_or(0)
    };
    let (mut seen, mut events) = (HashMap::<&str, Option<&CanonicalValue>>::default(), Vec::<SessionEvent>::new());
    for (place, step) in steps.iter().enumerate() {
        let mut state_diff = Vec::new();
        for access in step.accesses.iter().filter(|access| access.saw_state() || access.took_effect()) {
            let after = access.value.as_ref().filter(|_| access.is_observation() || access.is_replace());
            let before = seen.insert(&access.resource.name, after).flatten();
            if access.is_mutation() && state_diff.len() < MAX_CHANGES {
                let [before, after] = [before, after].map(|value| value.map(|value| short(&value.to_string())));
                state_diff.push(Change { resource: short(&access.resource.name), before, after });
            }
        }
        let is_repeat = place > 0 && distance(place - 1) <= reach && is_same(&steps[place - 1], step);
        match events.last_mut() {
            Some(last) if is_repeat => {
                (last.times, last.distance) = (last.times + 1, last.distance.min(distance(place)))
            }
            _ if distance(place) <= reach => events.push(event(steps, place, state_diff, distance(place))),
            _ => {}
        }
    }
    events
}

fn is_same(a: &SessionCall, b: &SessionCall) -> bool {
    (&a.call.tool, &a.call.args, &a.call.result, a.outcome) == (&b.call.tool, &b.call.args, &b.call.result, b.outcome)
}

fn event(steps: &[SessionCall], place: usize, state_diff: Vec<Change>, distance: usize) -> SessionEvent {
    let (step, next) = (&steps[place], steps.get(place + 1));
    let call = step.call;
    let issued_with_it = next.filter(|next| next.call.turn() == call.turn()).map(|next| short(&next.call.tool));
    SessionEvent {
        timestamp: call.start.map(Time::to_utc),
        agent_id: short(call.agent.as_ref().or(call.origin.service.as_ref()).unwrap_or(&call.session)),
        plan_step: call.plan.as_deref().map_or_else(|| format!("turn {}", call.turns_taken + 1), short),
        tool_name: short(&call.tool),
        tool_args: (!call.args.is_absent()).then(|| short(&call.args.value().to_string())),
        state_diff,
        expected_next_step: match step.outcome {
            Outcome::Ok => issued_with_it,
            Outcome::Unknown => Some("check whether it took effect".into()),
            Outcome::Refused => Some("read again".into()),
            Outcome::Failed(_) => Some("correct the call, or report the failure".into()),
        },
        error: step.error().as_deref().map(short),
        times: 1,
        distance,
        place,
        disclosure: Disclosure::Nothing,
    }
}

fn short(text: &str) -> String {
    one_line(text, MAX_TEXT_CHARS)
}
