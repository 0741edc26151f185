//! Collects the signature of each tool that a history calls or defines.

use std::collections::btree_map::Entry;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use serde_json::Value;

use super::signature::Signature;
use super::view::{CallView, members};
use super::{Manifest, Signatures, guess, packs};
use crate::analysis::trace::{History, ToolCall};

const BATCH_CALLS: usize = 4096;

impl Signatures {
    /// If the manifest declares every tool, nothing is left to guess and only their names are kept.
    pub(crate) fn of(history: &History, manifest: &Manifest) -> Self {
        let tools: HashSet<&str> = history.agent_calls().map(|call| &*call.tool).collect();
        if !tools.is_empty() && tools.iter().all(|tool| manifest.declared(tool).is_some()) {
            return Self(tools.into_iter().map(|tool| (tool.to_owned(), Signature::default())).collect());
        }

        let called = history.calls.par_chunks(BATCH_CALLS).map(learn_all).reduce(HashMap::default, |mut all, more| {
            more.into_iter().for_each(|(key, signature)| all.entry(key).or_default().merge(signature));
            all
        });
        let named = called.into_iter().map(|((tool, action), signature)| match action {
            Some(action) => (format!("{tool}:{action}"), Signature { action: Some(action.into()), ..signature }),
            None => (tool.to_owned(), signature),
        });
        // Sorted first, so that of two with one name the same one stays.
        let mut named: Vec<_> = named.collect();
        named.sort_by_key(|(_, signature)| signature.action.is_some());
        let mut signatures = Self(named.into_iter().collect());
        for (tool, definition) in &history.definitions {
            let signature = signatures.0.entry(tool.to_string()).or_default();
            signature.description.clone_from(&definition.description);
            signature.is_defined = true;
            for (position, parameter) in definition.parameters.iter().enumerate() {
                signature.args.field(parameter, position);
            }
        }
        signatures
    }

    /// Learns from a call if it is the first of its tool, or of its action. Returns whether it was.
    pub(super) fn meet(&mut self, call: &ToolCall) -> bool {
        let view = CallView::new(call);
        let action = action(&view.args).filter(|action| is_picked_by(&call.tool, action));
        let name = action.map_or_else(|| call.tool.to_string(), |action| format!("{}:{action}", call.tool));
        let Entry::Vacant(entry) = self.0.entry(name) else { return false };
        entry.insert(Signature { action: action.map(str::to_owned), ..Signature::default() }).learn(&view);
        true
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// By tool and action.
fn learn_all(calls: &[ToolCall]) -> HashMap<(&str, Option<CompactString>), Signature> {
    let mut signatures = HashMap::<_, Signature>::default();
    let mut picks = HashMap::default();
    for call in calls.iter().filter(|call| call.change.is_none()) {
        let (tool, view) = (&*call.tool, CallView::new(call));
        let action = action(&view.args)
            .map(CompactString::from)
            .filter(|action| *picks.entry((tool, action.clone())).or_insert_with(|| is_picked_by(tool, action)));
        signatures.entry((tool, action)).or_default().learn(&view);
    }
    signatures
}

fn is_picked_by(tool: &str, action: &str) -> bool {
    guess::is_picked_by(tool, action) || packs::has_actions(tool)
}

/// The word by which a call picks one of the things that its tool does.
pub(super) fn action(args: &Value) -> Option<&str> {
    let is_word = |text: &&str| text.len() <= 32 && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
    members(args, &["action", "operation", "op", "method", "command"]).filter_map(Value::as_str).find(is_word)
}
