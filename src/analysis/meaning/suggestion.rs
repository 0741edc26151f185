//! A model's entries for tools that are not understood, replayed against the history before they go in a draft.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;

use super::proposal::Proposal;
use super::{Access, Certainty, Effect, Interpretation, Manifest, Outcome, Signatures, ToolRule, learn};
use crate::analysis::trace::History;

/// A manifest's entry, in the few keys that a model is asked for.
#[derive(Debug, Deserialize)]
pub(crate) struct Suggestion {
    pub(crate) tool: String,
    op: String,
    resource: Option<String>,
    value: Option<String>,
    delta: Option<String>,
}

/// What a replay left of some suggestions.
#[derive(Default)]
pub(crate) struct Replayed {
    pub(super) accepted: BTreeMap<String, Proposal>,
    /// Each tool with the reason.
    pub(crate) refused: Vec<(String, &'static str)>,
}

impl Signatures {
    /// The tools of which neither a pack, their names nor their values say anything.
    pub(crate) fn unknown_tools(&self, history: &History) -> Vec<&str> {
        let proposals = learn::proposals(&Manifest::default(), self, history).tools;
        self.0.keys().map(String::as_str).filter(|name| !proposals.contains_key(*name)).collect()
    }
}

impl Suggestion {
    pub(crate) fn is_valid(&self) -> bool {
        self.proposal("").rule().is_some()
    }

    fn proposal(&self, model: &str) -> Proposal {
        let Self { op, resource, value, delta, .. } = self;
        let keys =
            [("op", Some(op)), ("resource", resource.as_ref()), ("value", value.as_ref()), ("delta", delta.as_ref())];
        let table = keys.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?.as_str().into()))).collect();
        Proposal {
            certainty: Certainty::Guessed,
            because: format!("guessed from its calls, by the model {model}"),
            table,
        }
    }
}

pub(crate) fn replay(suggestions: &[Suggestion], model: &str, history: &History) -> Replayed {
    let proposals: BTreeMap<_, _> = suggestions.iter().map(|it| (it.tool.clone(), it.proposal(model))).collect();
    // They are tried as they stand, with nothing learned on top.
    let declared =
        |proposal: &Proposal| Some(Arc::new(ToolRule { certainty: Certainty::Declared, ..proposal.rule()? }));
    let rules = proposals.iter().filter_map(|(tool, proposal)| Some((tool.clone(), declared(proposal)?)));
    let manifest = Manifest { tools: rules.collect(), ..Manifest::default() };
    let Interpretation { accesses, call_meanings, .. } = manifest.interpret(history);

    let mut named = HashMap::<&str, i64>::default();
    for (call, meaning) in history.calls.iter().zip(&call_meanings) {
        *named.entry(&call.tool).or_default() += if meaning.untied { -1 } else { 1 };
    }
    let read_backs = read_backs(&accesses);
    let mut replayed = Replayed::default();
    for (tool, proposal) in proposals {
        let is_outvoted = |votes: &HashMap<&str, i64>| votes.get(tool.as_str()).is_some_and(|votes| *votes < 0);
        if is_outvoted(&named) {
            replayed.refused.push((tool, "most of its calls do not name that resource"));
        } else if is_outvoted(&read_backs) {
            replayed.refused.push((tool, "most later reads do not show the value that it would have written"));
        } else {
            replayed.accepted.insert(tool, proposal);
        }
    }
    replayed
}

/// For each tool, how many more of its writes the next read agrees with than not.
fn read_backs<'h>(accesses: &[Access<'h>]) -> HashMap<&'h str, i64> {
    let (mut last_change, mut votes) = (HashMap::<&str, &Access<'h>>::default(), HashMap::default());
    for access in accesses.iter().filter(|access| access.outcome == Outcome::Ok) {
        if access.is_mutation() {
            last_change.insert(&access.resource.name, access);
        } else if let (Effect::Read { partial: false }, Some(read)) = (&access.effect, &access.value)
            && let Some(write) = last_change.remove(access.resource.name.as_str())
            && let (Effect::Replace { .. }, Some(written)) = (&write.effect, &write.value)
        {
            *votes.entry(&*write.call.tool).or_default() += if read == written { 1 } else { -1 };
        }
    }
    votes
}
