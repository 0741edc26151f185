//! Faults of the tracing itself: mended where they can be, and reported.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use sha2::{Digest, Sha256};

use super::Tree;
use crate::analysis::trace::span::{Role, Span};
use crate::analysis::trace::text::excerpt;
use crate::analysis::trace::{InputProblem, Name, ProblemKind};

const MAX_NAME_CHARS: usize = 64;

/// Gives each user a session of their own where several share an id. Otherwise each would seem to know what all had read.
pub(super) fn split_shared_sessions(tree: &mut Tree) -> Vec<InputProblem> {
    let user_of_trace = users_of_traces(tree);
    if user_of_trace.is_empty() {
        return Vec::new();
    }
    let mut users = HashMap::<Name, HashSet<&Name>>::default();
    for span in &tree.spans {
        if let Some((session, user)) = span.session.as_ref().zip(user_of_trace.get(&span.trace_id)) {
            users.entry(session.clone()).or_default().insert(user);
        }
    }
    users.retain(|_, users| users.len() > 1);

    let mut names = HashMap::<(Name, &Name), Name>::default();
    for span in &mut tree.spans {
        let Some(shared) = span.session.as_ref().filter(|session| users.contains_key(*session)) else { continue };
        let Some(user) = user_of_trace.get(&span.trace_id) else { continue };
        // A user's id may be an email address, and a session's name goes into every note.
        let name = || format!("{}-{shared}", hex::encode(&Sha256::digest(user.as_bytes())[..4])).into();
        span.session = Some(names.entry((shared.clone(), user)).or_insert_with(name).clone());
    }
    let problem = |(session, users): (Name, HashSet<&Name>)| {
        let (session, users) = (excerpt(&session, MAX_NAME_CHARS), users.len());
        let message = format!("{users} users share the session id \"{session}\"; each was read as a session");
        InputProblem::new(ProblemKind::FaultyTracing, message)
    };
    users.into_iter().map(problem).collect()
}

/// The outermost span decides, since one further in may name the user that it looks up. A trace of several has none.
fn users_of_traces(tree: &Tree) -> HashMap<Name, Name> {
    if tree.spans.iter().all(|span| span.user.is_none()) {
        return HashMap::default();
    }
    let mut of_span = vec![None::<&Name>; tree.spans.len()];
    let mut of_trace = HashMap::<&Name, Option<&Name>>::default();
    for &index in &tree.top_down {
        let span = &tree.spans[index];
        of_span[index] = tree.parents[index].and_then(|parent| of_span[parent]).or(span.user.as_ref());
        if let Some(user) = of_span[index] {
            of_trace.entry(&span.trace_id).or_insert(Some(user)).take_if(|known| *known != user);
        }
    }
    of_trace.into_iter().filter_map(|(trace, user)| Some((trace.clone(), user?.clone()))).collect()
}

/// With no parent, nothing ties a call to its agent or to the answer that asked for it. A list of nothing but
/// tool spans that name their sessions lacks nothing.
pub(super) fn parentless_calls(spans: &[Span]) -> Vec<InputProblem> {
    let has_agents = spans.iter().any(|span| matches!(span.role, Role::Agent | Role::Model(_)));
    let roots = spans.iter().filter(|span| span.parent.is_none() && !span.is_logged());
    let roots = roots.filter(|span| has_agents || span.session.is_none());
    let tools: BTreeSet<&Name> = roots.filter_map(Span::execution).map(|call| &call.tool).collect();
    let message = |tool: &Name| format!("spans of {} have no parent", excerpt(tool, MAX_NAME_CHARS));
    tools.into_iter().map(|tool| InputProblem::new(ProblemKind::FaultyTracing, message(tool))).collect()
}
