//! A rule that no manifest declares. It is kept as a manifest would write it, so that a draft cannot differ from it.

use std::collections::{BTreeMap, BTreeSet};

use toml::Table;

use super::align::{Renaming, align};
use super::{Certainty, Manifest, Signatures, ToolRule, guess, languages, packs};

#[derive(Clone, Debug)]
pub(super) struct Proposal {
    pub(super) certainty: Certainty,
    /// How it is known, such as `from the files pack`.
    pub(super) because: String,
    pub(super) table: Table,
}

impl Proposal {
    /// An entry of a manifest, which may say how it is known.
    pub(super) fn of_entry(mut table: Table) -> Self {
        let certainty = table.remove("certainty").and_then(|it| it.try_into().ok()).unwrap_or_default();
        let because = match (table.remove("because"), certainty) {
            (Some(toml::Value::String(because)), Certainty::Guessed | Certainty::Observed) => because,
            (_, Certainty::Guessed | Certainty::Observed) => format!("{certainty}, and not reviewed in the manifest"),
            _ => "declared in the manifest".to_owned(),
        };
        Self { certainty, because, table }
    }

    pub(super) fn is_inferred(&self) -> bool {
        self.certainty <= Certainty::Observed
    }

    pub(super) fn is_guess(&self) -> bool {
        self.certainty == Certainty::Guessed
    }

    /// `None` if a manifest could not say this, which leaves the tool unknown.
    pub(super) fn rule(&self) -> Option<ToolRule> {
        let rule: ToolRule = self.table.clone().try_into().ok()?;
        rule.check().ok()?;
        Some(ToolRule { certainty: self.certainty, because: Some(self.because.clone()), ..rule })
    }
}

/// What the tools and operations that the manifest does not declare are taken to do.
#[derive(Clone, Debug, Default)]
pub(super) struct Proposals {
    pub(super) tools: BTreeMap<String, Proposal>,
    pub(super) operations: BTreeMap<String, Proposal>,
    /// The tools that were guessed to write what the next read does not show.
    pub(super) contradicted: BTreeSet<String>,
    /// Those for which this history has read-backs of its own.
    pub(super) read_back: BTreeSet<String>,
}

impl Proposals {
    /// For each tool: its unreviewed entry, else a pack's, else its language, else a guess.
    pub(super) fn new(manifest: &Manifest, signatures: &Signatures) -> Self {
        let operations =
            manifest.operations.iter().map(|(name, table)| (name.clone(), Proposal::of_entry(table.clone())));
        let mut proposals = Self { operations: operations.collect(), ..Self::default() };
        let entry = |name: &str| manifest.entry(name).or_else(|| manifest.entry(signatures.0[name].tool(name)));
        let mut renamings = Vec::new();
        let mut unlisted = Vec::new();
        let lacks_an_entry = signatures.0.keys().any(|name| entry(name).is_none());
        for (name, proposal) in lacks_an_entry.then(|| from_signatures(manifest, signatures)).into_iter().flatten() {
            match entry(name) {
                Some((_, rule)) => renamings.extend(Renaming::new(&proposal.table, rule)),
                None => unlisted.push((name, proposal)),
            }
        }
        for (name, mut proposal) in unlisted {
            align(&mut proposal.table, &renamings);
            proposals.tools.extend(proposal.rule().map(|_| (name.to_owned(), proposal)));
        }
        for name in signatures.0.keys() {
            let unreviewed = entry(name).filter(|(_, rule)| rule.is_inferred());
            let table = unreviewed.and_then(|(key, _)| manifest.entries.get(key));
            proposals.tools.extend(table.map(|table| (name.clone(), Proposal::of_entry(table.clone()))));
        }
        proposals
    }
}

fn from_signatures<'s>(manifest: &Manifest, signatures: &'s Signatures) -> BTreeMap<&'s str, Proposal> {
    let (mut proposals, mut rest) = (BTreeMap::new(), Vec::new());
    for (name, signature) in &signatures.0 {
        match packs::proposal(name, signature, manifest).or_else(|| languages::proposal(name, signature)) {
            Some(proposal) => drop(proposals.insert(name.as_str(), proposal)),
            None => rest.push((name.as_str(), signature)),
        }
    }
    proposals.extend(guess::proposals(&rest));
    proposals
}
