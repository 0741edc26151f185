//! A tool that nothing reads back is still seen to make things, if each call is answered with a new id.

use std::collections::{BTreeMap, BTreeSet};

use toml::Table;

use super::pairs::key;
use super::step::{Role, Step};
use crate::analysis::meaning::proposal::{Proposal, Proposals};
use crate::analysis::meaning::{Certainty, Manifest, Outcome, is_generated, result_ids, result_of};

/// A receipt has an id and a word or two. Anything longer may be a record that was read.
const MAX_RECEIPT_FIELDS: usize = 3;

pub(super) fn add_creates(proposals: &mut Proposals, steps: &[Step], manifest: &Manifest) {
    let mut unknown = BTreeMap::<&str, Vec<&Step>>::new();
    for step in
        steps.iter().filter(|step| step.role == Role::Unknown && !proposals.tools.contains_key(&*step.operation))
    {
        unknown.entry(&step.operation).or_default().push(step);
    }
    for (tool, calls) in
        unknown.into_iter().filter(|(tool, calls)| manifest.declared(tool).is_none() && gives_receipts(calls))
    {
        let name = tool.rsplit("__").next().unwrap_or(tool).replace(['{', '}', '*'], "_");
        let subject = calls[0].args.iter().find(|(_, value)| value.as_str().is_some_and(is_generated));
        let resource = subject.map_or_else(|| name.clone(), |(path, _)| format!("{name}/{{{path}}}"));
        let table = Table::from_iter([("op".to_owned(), "send".into()), ("resource".to_owned(), resource.into())]);
        let because = "guessed from its results, each of which has a new id".to_owned();
        proposals.tools.insert(tool.to_owned(), Proposal { certainty: Certainty::Guessed, because, table });
    }
}

/// Whether no id comes twice, though the tool was asked about one thing twice.
fn gives_receipts(calls: &[&Step]) -> bool {
    let (mut ids, mut subjects, mut is_repeated) = (BTreeSet::new(), BTreeSet::new(), false);
    for call in calls.iter().filter(|call| matches!(call.outcome, Outcome::Ok | Outcome::Unknown)) {
        is_repeated |=
            call.args.iter().find_map(|(_, value)| key(value)).is_some_and(|subject| !subjects.insert(subject));
        let result = result_of(call.call);
        let id = result_ids(&result, &call.call.args.peek()).pop().map(|(_, id)| id);
        let is_receipt =
            call.result.0.len() <= MAX_RECEIPT_FIELDS && call.args.0.len() > 1 && id.is_some_and(|id| ids.insert(id));
        if call.outcome == Outcome::Ok && !is_receipt {
            return false;
        }
    }
    is_repeated && !ids.is_empty()
}
