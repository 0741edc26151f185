//! What one tool does: a `[tools.NAME]` table.

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, Serialize};

use super::Informs;
use super::path::Path;
use super::template::Template;

/// What a tool does to its resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Op {
    Read,
    List,
    Create,
    Update,
    Delete,
    Send,
    #[default]
    None,
}

impl Op {
    pub(crate) fn mutates(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Delete | Self::Send)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolRule {
    pub(crate) op: Option<Op>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) resource: Vec<Template>,
    pub(crate) value: Option<Path>,
    pub(crate) version: Option<Path>,
    pub(crate) delta: Option<Path>,
    pub(crate) patch: Option<bool>,
    pub(crate) commutative: bool,
    pub(crate) atomic: bool,
    pub(crate) blind: Option<bool>,
    pub(crate) upsert: bool,
    pub(crate) idempotency_key: Option<Path>,
    pub(crate) undoes: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) partial: Vec<Path>,
    pub(crate) selects: Option<Template>,
    pub(crate) uses: Option<Template>,
    pub(crate) failed_when: Option<Pattern>,
    pub(crate) refused_when: Option<Pattern>,
    pub(crate) unknown_when: Option<Pattern>,

    /// Its resources belong to the host that it ran on.
    #[serde(skip)]
    pub(crate) local: bool,
    #[serde(skip)]
    pub(crate) informs: Informs,
    /// No known tool reads this sort of resource, so a write without a read means nothing.
    #[serde(skip)]
    pub(crate) unreadable: bool,
    #[serde(skip)]
    pub(crate) inferred: bool,
}

impl ToolRule {
    pub(crate) fn op(&self) -> Op {
        self.op.unwrap_or_default()
    }

    /// It needs no earlier read.
    pub(crate) fn is_blind(&self) -> bool {
        self.blind.unwrap_or(matches!(self.op(), Op::Create | Op::Send))
    }

    /// Refuses keys that contradict each other, or that would silently do nothing.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let problems = [
            (
                self.op.is_none() && self.selects.is_none() && self.uses.is_none(),
                "`op` is missing; set it to read, list, create, update, delete, send or none",
            ),
            (
                self.op() != Op::None && self.resource.is_empty(),
                "`resource` is missing; name what the tool touches, such as \"orders/{args.id}\"",
            ),
            (
                (self.delta.is_some() || self.patch == Some(true)) && self.op() != Op::Update,
                "`delta` and `patch` describe an update; set op = \"update\", or remove them",
            ),
            (self.delta.is_some() && self.patch == Some(false), "a `delta` is a patch; remove `patch = false`"),
        ];
        problems.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, problem)| Err(problem))
    }
}

/// A regular expression over a call's result or error text.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(pub(crate) Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        RegexBuilder::new(&pattern).size_limit(1 << 20).build().map(Self)
    }
}

fn one_or_many<'de, D: Deserializer<'de>, T: TryFrom<String, Error = String>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Texts {
        One(String),
        Many(Vec<String>),
    }

    let texts = match Texts::deserialize(deserializer)? {
        Texts::One(text) => vec![text],
        Texts::Many(texts) => texts,
    };
    texts.into_iter().map(|text| T::try_from(text).map_err(serde::de::Error::custom)).collect()
}
