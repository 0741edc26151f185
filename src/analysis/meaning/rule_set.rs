//! One rule for each tool: the manifest's, else its proposal's.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::collect::action;
use super::languages::Languages;
use super::proposal::Proposals;
use super::{Manifest, Signatures, ToolRule, guess};

/// The rules for a set of tools, made once and then applied call by call.
pub(crate) struct RuleSet {
    pub(super) rules: HashMap<String, Arc<ToolRule>>,
    /// By tool, then by action.
    action_rules: HashMap<String, HashMap<String, Arc<ToolRule>>>,
    pub(super) languages: Languages,
    /// More tools were called than inference takes, so one that has no rule may have been passed over.
    pub(super) is_over_limit: bool,
}

impl RuleSet {
    /// For tools whose calls are not at hand to learn from.
    pub(super) fn unlearned(manifest: &Manifest, signatures: &Signatures) -> Self {
        Self::new(manifest, signatures, &Proposals::new(manifest, signatures))
    }

    pub(super) fn new(manifest: &Manifest, signatures: &Signatures, proposals: &Proposals) -> Self {
        let mut rule_set = Self {
            rules: HashMap::default(),
            action_rules: HashMap::default(),
            languages: Languages::new(&proposals.operations),
            is_over_limit: signatures.0.values().filter(|signature| signature.was_called).count() > guess::MAX_TOOLS,
        };
        for (name, proposal) in &proposals.tools {
            let Some(rule) = proposal.rule() else { continue };
            let signature = signatures.0.get(name).filter(|_| rule.is_inferred() && rule.op().mutates());
            let own_pattern = signature.map(|signature| guess::own_pattern(name, signature));
            rule_set.add(name, &Arc::new(ToolRule { own_pattern, ..rule }));
        }
        for (name, signature) in &signatures.0 {
            let tool = signature.tool(name);
            rule_set.rules.extend(manifest.declared(tool).map(|rule| (tool.to_owned(), Arc::clone(rule))));
        }
        // An unreviewed entry for a tool that was seen went the way of every other guess.
        let unseen =
            |(name, rule): &(&String, &Arc<ToolRule>)| !rule.is_inferred() || !signatures.0.contains_key(*name);
        manifest.tools.iter().filter(unseen).for_each(|(name, rule)| rule_set.add(name, rule));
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
