//! One rule for each tool: the manifest's, else a preset's, else a guess.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::align::{Renaming, align};
use super::collect::action;
use super::proposal::Proposal;
use super::{Manifest, Signatures, ToolRule, guess, packs};

/// A proposal for each tool whose effect can be told.
pub(super) fn proposals(signatures: &Signatures) -> BTreeMap<&str, Proposal> {
    let (mut proposals, mut rest) = (BTreeMap::new(), Vec::new());
    for (name, signature) in &signatures.0 {
        match packs::proposal(name, signature) {
            Some(proposal) => drop(proposals.insert(name.as_str(), proposal)),
            None => rest.push((name.as_str(), signature)),
        }
    }
    proposals.extend(guess::proposals(&rest));
    proposals
}

/// The rules for a set of tools, made once and then applied call by call.
pub(crate) struct RuleSet {
    pub(super) rules: HashMap<String, Arc<ToolRule>>,
    /// By tool, then by action.
    action_rules: HashMap<String, HashMap<String, Arc<ToolRule>>>,
    /// More tools were called than inference takes, so one that has no rule may have been passed over.
    pub(super) is_over_limit: bool,
}

impl RuleSet {
    pub(crate) fn new(manifest: &Manifest, signatures: &Signatures) -> Self {
        let is_over_limit = signatures.0.values().filter(|signature| signature.was_called).count() > guess::MAX_TOOLS;
        let mut rule_set = Self { rules: HashMap::default(), action_rules: HashMap::default(), is_over_limit };
        let declared = |name: &str| manifest.declared(signatures.0[name].tool(name));
        if signatures.0.keys().any(|name| declared(name).is_none()) {
            let (overruled, mut applied): (Vec<_>, Vec<_>) =
                proposals(signatures).into_iter().partition(|(name, _)| declared(name).is_some());
            let renamings: Vec<Renaming> = overruled
                .iter()
                .filter_map(|(name, proposal)| Renaming::new(&proposal.table, declared(name)?))
                .collect();
            for (name, proposal) in &mut applied {
                align(&mut proposal.table, &renamings);
                proposal.rule().into_iter().for_each(|rule| rule_set.add(name, &Arc::new(rule)));
            }
        }
        for (name, signature) in &signatures.0 {
            rule_set.rules.extend(declared(name).map(|rule| (signature.tool(name).to_owned(), Arc::clone(rule))));
        }
        manifest.tools.iter().for_each(|(name, rule)| rule_set.add(name, rule));
        rule_set
    }

    fn add(&mut self, name: &str, rule: &Arc<ToolRule>) {
        self.rules.insert(name.to_owned(), Arc::clone(rule));
        if let Some((tool, action)) = name.rsplit_once(':') {
            self.action_rules.entry(tool.to_owned()).or_default().insert(action.to_owned(), Arc::clone(rule));
        }
    }

    pub(crate) fn rule(&self, tool: &str, args: &Value) -> Option<&Arc<ToolRule>> {
        let of_action = self.action_rules.get(tool).and_then(|rules| rules.get(action(args)?));
        of_action.or_else(|| self.rules.get(tool))
    }
}
