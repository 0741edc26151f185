//! What one tool does: a `[tools.NAME]` table.

use regex::{Regex, RegexBuilder};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::template::Template;
use crate::analysis::meaning::Informs;
use crate::analysis::meaning::path::Path;
use crate::analysis::meaning::view::CallView;
use crate::analysis::trace::Name;

/// Every entry of a list is tried on every call.
pub(crate) const MAX_LIST: usize = 64;

/// What a tool does to its resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// How it is known what a call does, from the least sure to the surest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Certainty {
    /// From names, descriptions or a model. It proves nothing by itself.
    Guessed,
    /// The values in a history show it.
    Observed,
    /// A statement in the call says it.
    Parsed,
    /// A manifest or a pack says it.
    #[default]
    Declared,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolRule {
    pub(crate) op: Option<Op>,
    /// What it touches, such as `orders/{args.id}`.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub(crate) resource: Vec<Template>,
    /// The value that it read or wrote, such as `result.count`.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub(crate) value: Vec<Path>,
    /// The one field of the resource that it touches, such as `count` or `{args.key}`.
    pub(crate) field: Option<Template>,
    /// The path of the spreadsheet range, such as `B2:C3`, whose rows are `value`. The first that is present counts.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub(crate) cells: Vec<Path>,
    /// The path of the version that it returns or presents.
    pub(crate) version: Option<Path>,
    /// What it adds to the value: one path for all the resources, or one for each.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub(crate) delta: Vec<Delta>,
    /// It edits in place, and `value` is what it puts in. On a `create`, it adds to what is there.
    pub(crate) patch: Option<bool>,
    /// The order of its calls does not matter.
    pub(crate) commutative: bool,
    /// It locks inside, so calls that overlap do not race.
    pub(crate) atomic: bool,
    /// It needs no earlier read. By default, true of `create` and `send`.
    pub(crate) blind: Option<bool>,
    /// It creates the resource if that is absent.
    pub(crate) upsert: bool,
    /// The path of the key that makes a repeat harmless.
    pub(crate) idempotency_key: Option<Path>,
    /// It may take effect at most once for each value at these paths.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub(crate) once_per: Vec<Path>,
    /// The path of whose resource it is. Calls for two owners never meet.
    pub(crate) owner: Option<Path>,
    /// The store that holds its resources, where two stores use the same names.
    pub(crate) system: Option<String>,
    /// The tool whose effect it reverses.
    pub(crate) undoes: Option<String>,
    /// A read is partial if any of these paths is present and not false.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub(crate) partial: Vec<Path>,
    /// The shared state that it sets to `value`.
    pub(crate) selects: Option<Template>,
    /// The shared state that it relies on.
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Texts")]
    pub(crate) uses: Vec<Template>,
    /// A regular expression over the result or error: the call failed.
    pub(crate) failed_when: Option<Pattern>,
    /// A regular expression over the result or error: the call was refused, as for a stale version.
    pub(crate) refused_when: Option<Pattern>,
    /// A regular expression over the result or error: the call may have taken effect.
    pub(crate) unknown_when: Option<Pattern>,
    /// The path of the command line that it runs.
    pub(crate) shell: Option<Path>,
    /// The path of the SQL that it runs.
    pub(crate) sql: Option<Path>,
    /// The path of the HTTP request that it makes: an object with a URL, and perhaps a method, headers and a body.
    pub(crate) http: Option<Path>,
    /// Its resources belong to the host that it ran on.
    pub(crate) local: bool,
    pub(crate) informs: Informs,
    /// A draft marks what nobody has reviewed. Remove the key to declare the entry.
    pub(crate) certainty: Certainty,
    /// How it is known, as findings quote it.
    pub(crate) because: Option<String>,
    /// One session's reads were seen to show another's writes.
    pub(crate) shared: bool,
    /// Set if it stands for one sort of statement or request, such as `UPDATE stock`.
    #[serde(skip)]
    pub(crate) operation: Option<Name>,
    /// What its resource would be called if no other tool were known. Fingerprints of guesses are made from this.
    #[serde(skip)]
    pub(crate) own_pattern: Option<String>,
}

impl ToolRule {
    pub(crate) fn op(&self) -> Op {
        self.op.unwrap_or_default()
    }

    /// It needs no earlier read.
    pub(crate) fn is_blind(&self) -> bool {
        self.blind.unwrap_or(matches!(self.op(), Op::Create | Op::Send))
    }

    /// Nobody vouches for it, and no statement says it.
    pub(crate) fn is_inferred(&self) -> bool {
        self.certainty <= Certainty::Observed
    }

    pub(crate) fn is_guess(&self) -> bool {
        self.certainty == Certainty::Guessed
    }

    /// An argument says what each call does.
    pub(crate) fn has_language(&self) -> bool {
        self.shell.is_some() || self.sql.is_some() || self.http.is_some()
    }

    /// Refuses keys that contradict each other, or that would silently do nothing.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let has_context = self.selects.is_some() || !self.uses.is_empty();
        let problems = [
            (
                self.op.is_none() && !has_context && !self.has_language(),
                "`op` is missing; set it to read, list, create, update, delete, send or none",
            ),
            (
                self.op() != Op::None && self.resource.is_empty() && !has_context,
                "`resource` is missing; name what the tool touches, such as \"orders/{args.id}\"",
            ),
            (
                !self.delta.is_empty() && self.op() != Op::Update
                    || self.patch == Some(true) && !matches!(self.op(), Op::Update | Op::Create),
                "`delta` and `patch` describe an update; set op = \"update\", or remove them",
            ),
            (!self.delta.is_empty() && self.patch == Some(false), "a `delta` is a patch; remove `patch = false`"),
            (
                self.delta.len() > 1 && self.delta.len() != self.resource.len(),
                "a list in `delta` needs one entry for each entry in `resource`",
            ),
            (
                self.has_language() && (self.op.is_some() || !self.resource.is_empty() || has_context),
                "the command says what a `shell`, `sql` or `http` tool does; remove `op`, `resource`, `selects` and `uses`",
            ),
            (
                [&self.shell, &self.sql, &self.http].into_iter().flatten().count() > 1,
                "a tool has one language; keep one of `shell`, `sql` and `http`",
            ),
            (!self.cells.is_empty() && self.value.is_empty(), "`cells` needs the path of their rows in `value`"),
        ];
        problems.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, problem)| Err(problem))
    }
}

/// The amount that a call adds. A leading `-` takes it away instead.
#[derive(Clone, Debug)]
pub(crate) struct Delta {
    pub(crate) amount: Path,
    pub(crate) subtracts: bool,
}

impl Delta {
    pub(in crate::analysis::meaning) fn of(&self, view: &CallView) -> Option<Decimal> {
        let amount = view.canonical(&self.amount)?.number()?;
        Some(if self.subtracts { -amount } else { amount })
    }
}

impl TryFrom<String> for Delta {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let negated = text.strip_prefix('-');
        Ok(Self { subtracts: negated.is_some(), amount: negated.unwrap_or(&text).to_owned().try_into()? })
    }
}

/// A regular expression over a call's result or error text.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Pattern(pub(crate) Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        RegexBuilder::new(&pattern).size_limit(1 << 20).build().map(Self)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

fn one_or_many<'de, D: Deserializer<'de>, T: TryFrom<String, Error = String>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let texts = match Texts::deserialize(deserializer)? {
        Texts::One(text) => vec![text],
        Texts::Many(texts) => texts,
    };
    if texts.len() > MAX_LIST {
        return Err(serde::de::Error::custom(format!("a list may have {MAX_LIST} entries at most")));
    }
    texts.into_iter().map(|text| T::try_from(text).map_err(serde::de::Error::custom)).collect()
}
