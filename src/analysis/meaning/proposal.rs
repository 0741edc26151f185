//! A rule that nobody declared. It is kept as a manifest would write it, so that a draft cannot differ from it.

use toml::Table;

use super::ToolRule;

pub(super) struct Proposal {
    pub(super) source: Source,
    pub(super) table: Table,
}

pub(super) enum Source {
    Preset(&'static str),
    /// With what it was guessed from, as a phrase.
    Guess(String),
}

impl Proposal {
    /// `None` if a manifest could not say this, which leaves the tool unknown.
    pub(super) fn rule(&self) -> Option<ToolRule> {
        let rule: ToolRule = self.table.clone().try_into().ok()?;
        rule.check().ok()?;
        Some(ToolRule { inferred: matches!(self.source, Source::Guess(_)), ..rule })
    }
}
