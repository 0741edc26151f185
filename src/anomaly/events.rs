//! A session's calls in one shape, whatever recorded them.

use chrono::{DateTime, Utc};
use foldhash::HashMap;
use serde::Serialize;

use super::checks::Step;
use crate::manifest::{Datum, Outcome};
use crate::trace::Time;
use crate::trace::text::one_line;

const MAX_TEXT_CHARS: usize = 240;
const MAX_CHANGES: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Event {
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
}

#[derive(Clone, Debug, Serialize)]
struct Change {
    resource: String,
    /// As the session last saw it.
    before: Option<String>,
    after: Option<String>,
}

impl Event {
    pub(super) fn without_values(self) -> Self {
        Self { plan_step: "withheld".into(), tool_args: None, state_diff: Vec::new(), error: None, ..self }
    }
}

/// `anomalies` are places in `steps`, in order. Only the events within `reach` of one are made.
pub(super) fn around(steps: &[Step], anomalies: &[usize], reach: usize) -> Vec<Event> {
    let distance = |place: usize| {
        let next = anomalies.partition_point(|anomaly| *anomaly < place);
        anomalies[next.saturating_sub(1)..].iter().take(2).map(|anomaly| anomaly.abs_diff(place)).min().unwrap_or(0)
    };
    let (mut seen, mut events) = (HashMap::<&str, Option<&Datum>>::default(), Vec::<Event>::new());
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
            _ if distance(place) <= reach => {
                events.push(event(step, steps.get(place + 1), state_diff, distance(place)))
            }
            _ => {}
        }
    }
    events
}

fn is_same(a: &Step, b: &Step) -> bool {
    (&a.call.tool, &a.call.args, &a.call.result, a.outcome) == (&b.call.tool, &b.call.args, &b.call.result, b.outcome)
}

fn event(step: &Step, next: Option<&Step>, state_diff: Vec<Change>, distance: usize) -> Event {
    let call = step.call;
    let issued_with_it = next.filter(|next| next.call.turn() == call.turn()).map(|next| short(&next.call.tool));
    Event {
        timestamp: call.start.map(Time::to_utc),
        agent_id: short(call.agent.as_ref().or(call.origin.service.as_ref()).unwrap_or(&call.session)),
        plan_step: call.plan.as_deref().map_or_else(|| format!("turn {}", call.turns_taken + 1), short),
        tool_name: short(&call.tool),
        tool_args: (!call.args.is_absent()).then(|| short(&call.args.value.to_string())),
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
    }
}

fn short(text: &str) -> String {
    one_line(text, MAX_TEXT_CHARS)
}
