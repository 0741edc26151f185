//! Who made each call.
//!
//! A *run* is one agent's work in one trace, span or delegating call. Each run of a sub-agent is an actor. The other
//! runs of an agent in a session are one actor, with one memory, unless they ran at the same time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashMapExt};

use super::{Draft, Tree};
use crate::analysis::trace::{ActorId, Interval, Name};

/// An actor, before turns are numbered.
pub(super) struct UnplacedActor {
    pub(super) parent: Option<ActorId>,
    pub(super) delegated: bool,
    /// The span of the call that started it.
    pub(super) started_by: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RunKey<'a> {
    session: &'a Name,
    agent: &'a Option<Name>,
    trace_id: &'a Name,
    /// The nearest enclosing agent or tool span.
    scope: Option<usize>,
}

struct Run<'a> {
    key: RunKey<'a>,
    during: Interval,
}

pub(super) fn assign(tree: &Tree, drafts: &mut [Draft]) -> Vec<UnplacedActor> {
    let scopes = &tree.scopes;
    let (runs, run_of_draft) = runs(tree, drafts);

    let mut run_of_span = vec![None::<u32>; tree.spans.len()];
    let mut first_run_in = HashMap::default();
    for (draft, &run) in drafts.iter().zip(&run_of_draft) {
        run_of_span[draft.span] = Some(run as u32);
        first_run_in.entry(scopes[draft.span]).or_insert(run);
    }
    // An agent span whose enclosing agent calls no tool itself is only wrapped by it, as by a workflow.
    let delegator = |run: &Run| {
        let scope = run.key.scope?;
        match tree.enclosing_tool[scope].filter(|_| run_of_span[scope].is_none()).unwrap_or(scope) {
            call if run_of_span[call].is_some() => run_of_span[call].map(|run| (run as usize, Some(call))),
            agent => first_run_in.get(&Some(scopes[agent]?)).map(|&parent| (parent, None)),
        }
    };

    let mut order: Vec<usize> = (0..runs.len()).collect();
    order.sort_by_key(|&run| (runs[run].during, &runs[run].key));
    let mut unplaced_actors = Vec::new();
    let mut actor_of_run = vec![ActorId::default(); runs.len()];
    let mut lanes = HashMap::<(&Name, &Option<Name>), usize>::with_capacity(runs.len());
    let mut all_lanes = Vec::<Lanes>::new();
    let mut delegations = Vec::new();
    for index in order {
        let run = &runs[index];
        let new = ActorId(unplaced_actors.len() as u32);
        actor_of_run[index] = if let Some((parent, started_by)) = delegator(run) {
            unplaced_actors.push(UnplacedActor { parent: None, delegated: true, started_by });
            delegations.push((new, parent));
            new
        } else {
            let place = *lanes.entry((run.key.session, run.key.agent)).or_insert_with(|| {
                all_lanes.push(Lanes::default());
                all_lanes.len() - 1
            });
            let lanes = &mut all_lanes[place];
            let actor = lanes.free_at(run.during.start).unwrap_or_else(|| {
                unplaced_actors.push(UnplacedActor { parent: lanes.latest, delegated: false, started_by: None });
                new
            });
            lanes.occupy(actor, run.during.end, actor != new);
            actor
        };
    }
    for (actor, parent) in delegations {
        unplaced_actors[actor.0 as usize].parent = Some(actor_of_run[parent]);
    }
    for (draft, run) in drafts.iter_mut().zip(run_of_draft) {
        draft.call.actor = actor_of_run[run];
    }
    unplaced_actors
}

fn runs<'a>(tree: &Tree, drafts: &'a [Draft]) -> (Vec<Run<'a>>, Vec<usize>) {
    let mut runs = Vec::<Run>::new();
    let mut by_key = HashMap::<RunKey, usize>::with_capacity(drafts.len() / 2);
    let run_of_draft = drafts.iter().map(|Draft { call, span, .. }| {
        // A call that never ended must not keep its trace running for ever.
        let during = Interval {
            start: call.during.start,
            end: if call.never_ended { call.during.start } else { call.during.end },
        };
        let scope = tree.scopes[*span];
        let key = RunKey { session: &call.session, agent: &call.agent, trace_id: &call.trace_id, scope };
        let index = *by_key.entry(key).or_insert_with(|| {
            let enclosing = scope.and_then(|scope| tree.spans[scope].start.zip(tree.spans[scope].end));
            let during = enclosing.map_or(during, |(start, end)| Interval { start: start.0, end: end.0 });
            runs.push(Run { key, during });
            runs.len() - 1
        });
        let run = &mut runs[index].during;
        *run = Interval { start: run.start.min(during.start), end: run.end.max(during.end) };
        index
    });
    let run_of_draft = run_of_draft.collect();
    (runs, run_of_draft)
}

/// The actors of one agent in one session, and which of them are busy.
#[derive(Default)]
struct Lanes {
    busy: BinaryHeap<Reverse<(i64, ActorId)>>,
    /// The last to finish, which holds the conversation.
    idle: Option<ActorId>,
    /// The last to carry the conversation on. A run beside it starts from what it knew.
    latest: Option<ActorId>,
}

impl Lanes {
    fn free_at(&mut self, start: i64) -> Option<ActorId> {
        while let Some(&Reverse((_, actor))) = self.busy.peek().filter(|Reverse((end, _))| *end <= start) {
            self.busy.pop();
            self.idle = Some(actor);
        }
        self.idle.take()
    }

    fn occupy(&mut self, actor: ActorId, until: i64, continues: bool) {
        self.busy.push(Reverse((until, actor)));
        if continues {
            self.latest = Some(actor);
        }
    }
}
