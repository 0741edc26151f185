//! The tool calls of some agents, in time order, with who made each and when it was decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{InputProblem, Name, Payload, Time, pause};

/// The tool calls found in one or more recordings, ready to be analysed.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// In order of their start, then of their issue.
    pub(crate) calls: Vec<ToolCall>,
    pub(crate) actors: Vec<Actor>,
    /// Every trace seen, with or without tool calls, earliest first.
    pub(crate) trace_ids: Vec<Name>,
    /// Traces with spans whose parents were not recorded.
    pub(crate) partial_traces: BTreeSet<Name>,
    pub(crate) definitions: BTreeMap<Name, ToolDefinition>,
    /// What was wrong with the input, the gravest first.
    pub(crate) problems: Vec<InputProblem>,
    /// For each call that `export` wrote, by its trace and id, the findings that it is evidence for.
    pub(crate) exported: BTreeMap<(Name, Name), Vec<ExportedFinding>>,
    /// For each call, its actor's last one before it and next one after it.
    pub(crate) neighbours: OnceLock<Vec<[Option<u32>; 2]>>,
}

impl History {
    /// The trace and session of logged calls that name neither.
    pub(crate) const UNNAMED: &str = "unnamed";

    /// The findings that a call was exported for; none if it does not come from an export.
    pub(crate) fn exported_for(&self, trace_id: &str, id: &str) -> &[ExportedFinding] {
        if self.exported.is_empty() {
            return &[];
        }
        self.exported.get(&(trace_id.into(), id.into())).map_or(&[], Vec::as_slice)
    }

    /// `calls` must be in order of their start.
    pub(crate) fn of_one_actor(calls: Vec<ToolCall>) -> Self {
        let actor = Actor { parent: None, delegated: false, since: Moment::default() };
        Self { calls, actors: vec![actor], ..Self::default() }
    }

    pub(crate) fn actor(&self, id: ActorId) -> &Actor {
        &self.actors[id.0 as usize]
    }

    /// The actor, then those whose knowledge it started from.
    pub(crate) fn lineage(&self, id: ActorId) -> impl Iterator<Item = (ActorId, &Actor)> {
        std::iter::successors(Some(id), |&id| self.actor(id).parent)
            .take(Actor::MAX_DEPTH)
            .map(|id| (id, self.actor(id)))
    }

    /// The calls that the actor of `call` made before it, the latest first.
    pub(crate) fn earlier_calls(&self, call: usize) -> impl Iterator<Item = usize> {
        self.walk(call, 0)
    }

    pub(crate) fn later_calls(&self, call: usize) -> impl Iterator<Item = usize> {
        self.walk(call, 1)
    }

    fn walk(&self, from: usize, direction: usize) -> impl Iterator<Item = usize> {
        let neighbours = self.neighbours.get_or_init(|| {
            let (mut neighbours, mut latest) = (vec![[None; 2]; self.calls.len()], vec![None; self.actors.len()]);
            for (index, call) in (0..).zip(&self.calls) {
                if let Some(previous) = latest[call.actor.0 as usize].replace(index) {
                    (neighbours[index as usize][0], neighbours[previous as usize][1]) = (Some(previous), Some(index));
                }
            }
            neighbours
        });
        std::iter::successors(Some(from), move |&call| Some(neighbours[call][direction]? as usize)).skip(1)
    }

    /// The calls that agents made, without the changes reported from outside.
    pub(crate) fn agent_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.calls.iter().filter(|call| call.change.is_none())
    }
}

/// One execution of a tool.
#[derive(Clone, Debug, Default)]
pub(crate) struct ToolCall {
    /// Unique within its trace.
    pub(crate) id: Name,
    pub(crate) trace_id: Name,
    pub(crate) span_id: Option<Name>,
    pub(crate) session: Name,
    pub(crate) agent: Option<Name>,
    pub(crate) origin: Arc<Origin>,
    pub(crate) tool: Name,
    /// The last thing that its agent said or reasoned before it.
    pub(crate) plan: Option<Name>,
    pub(crate) args: Payload,
    pub(crate) result: Payload,
    /// Set if the call raised; empty if no text was recorded.
    pub(crate) error: Option<Name>,
    /// The span's other short attributes, as an object.
    pub(crate) attributes: Option<Box<Payload>>,
    /// The SQL of each database span under it, and the method and URL of each HTTP client span.
    #[expect(clippy::box_collection, reason = "few calls have any, and a pointer is a third of a list's size")]
    pub(crate) client_requests: Option<Box<Vec<Name>>>,
    pub(crate) start: Option<Time>,
    pub(crate) end: Option<Time>,
    pub(crate) never_ended: bool,
    /// The id of the call that encloses this one.
    pub(crate) parent: Option<Name>,
    /// It encloses other calls, which are judged in its place.
    pub(crate) container: bool,
    /// Set if this stands for a change made outside any agent.
    pub(crate) change: Option<Box<Change>>,

    pub(crate) actor: ActorId,
    /// When its turn began.
    pub(crate) decided: Moment,
    /// How many turns its actor had taken before.
    pub(crate) turns_taken: u32,
    /// Its place among the calls of its turn, in the order of issue.
    pub(crate) position: u32,
    /// When it could have taken effect. Without recorded times, its place in its session.
    pub(crate) during: Interval,
    /// No call of its session has a time, so it cannot be compared with other sessions.
    pub(crate) untimed: bool,
}

impl ToolCall {
    pub(crate) fn turn(&self) -> u32 {
        self.decided.turn
    }

    /// It stopped to ask for a person's approval, so it neither ran nor went wrong.
    pub(crate) fn is_paused(&self) -> bool {
        self.error == Some(pause::NOTICE)
    }

    /// When its result became known to its actor.
    pub(crate) fn answered(&self) -> Moment {
        Moment { nanos: self.during.end, turn: self.turn() }
    }
}

/// Where a call ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) service: Option<Name>,
    /// The release of the service.
    pub(crate) version: Option<Name>,
    /// The container, else the machine.
    pub(crate) host: Option<Name>,
    pub(crate) cwd: Option<Name>,
    pub(crate) environment: Option<Name>,
    /// Only a link to the span needs it.
    pub(crate) project_id: Option<Name>,
}

/// A stretch of time, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Interval {
    pub(crate) start: i64,
    pub(crate) end: i64,
}

/// A point in an actor's life. Turns are numbered in time order, which settles ties between instants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub(crate) nanos: i64,
    pub(crate) turn: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ActorId(pub(crate) u32);

/// One agent of a session, with one memory of what it has read.
#[derive(Clone, Debug)]
pub(crate) struct Actor {
    /// The actor whose knowledge it started from.
    pub(crate) parent: Option<ActorId>,
    /// It works for its parent and may report back, unlike a second trace of the same conversation.
    pub(crate) delegated: bool,
    /// When it parted from its parent.
    pub(crate) since: Moment,
}

impl Actor {
    /// How many levels of sub-agents inherit what an agent has read.
    const MAX_DEPTH: usize = 32;
}

/// A change made outside any agent.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) resource: String,
    pub(crate) value: Option<Value>,
}

/// A finding whose calls were exported without the rest of their history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ExportedFinding {
    pub(crate) finding_id: String,
    pub(crate) kind: String,
}

/// A tool as it was offered to a model.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ToolDefinition {
    pub(crate) description: String,
    /// The names of its arguments, in order.
    pub(crate) parameters: Vec<String>,
    /// The JSON Schema of its arguments.
    pub(crate) schema: Option<String>,
}
