//! What each tool of a history is taken to do, for people to check and for a service to keep.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::collect::action;
use super::proposal::Proposal;
use super::{Access, Certainty, Effect, Interpretation, Manifest, ToolRule, draft};
use crate::analysis::trace::{History, ToolCall};

/// A tool, or one sort of statement or request that a tool was given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ToolMeaning {
    pub(crate) name: String,
    /// What it is taken to do, such as "replaces `count` of stock/*".
    pub(crate) does: String,
    /// Absent if nothing is known of it.
    pub(crate) certainty: Option<Certainty>,
    /// How that is known.
    pub(crate) because: String,
    pub(crate) calls: usize,
    /// The TOML that declares it, to correct and paste into a manifest.
    pub(crate) entry: String,
    /// The same with how it is known, if it was learned from values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) learned: Option<String>,
}

/// What was learned of these tools, as a manifest's text.
pub(crate) fn learned_manifest<'t>(tools: impl IntoIterator<Item = &'t ToolMeaning>) -> String {
    Vec::from_iter(tools.into_iter().filter_map(|tool| tool.learned.as_deref())).join("\n")
}

impl Access<'_> {
    /// What its tool or its statement is taken to do, such as "replaces `count`".
    pub(crate) fn meaning(&self) -> String {
        const MAX_FIELDS: usize = 3;
        // A field that an argument picks is that call's value, and no part of what the tool does.
        let is_picked =
            !self.rule.cells.is_empty() || self.rule.field.as_ref().is_some_and(|field| field.text.contains('{'));
        let names =
            self.fields.names().filter(|_| self.is_mutation() && !self.is_addition() && !is_picked).unwrap_or_default();
        let more = if names.len() > MAX_FIELDS { " and more" } else { "" };
        let fields = Vec::from_iter(names.iter().take(MAX_FIELDS).map(|name| format!("`{name}`"))).join(", ");
        let pattern = &self.resource.pattern.text;
        let object = match names {
            [] if is_picked && self.is_mutation() => format!("a part of {pattern}"),
            [] => pattern.clone(),
            _ => format!("{fields}{more} of {pattern}"),
        };
        let verb = match self.effect {
            Effect::Read { .. } => "reads",
            Effect::List { .. } => "lists",
            Effect::Create { appends: false } => "creates",
            Effect::Create { appends: true } | Effect::Send | Effect::Delta(_) => "adds to",
            Effect::Replace { .. } => "replaces",
            Effect::Delete => "deletes",
            Effect::Patch(_) => "edits",
            Effect::Select => "selects",
            Effect::Use { .. } => "uses",
        };
        let ToolRule { once_per, owner, .. } = &*self.rule;
        let once = if once_per.is_empty() { "" } else { ", at most once" };
        format!("{verb} {object}{once}{}", if owner.is_some() { ", which is its user's own" } else { "" })
    }
}

impl ToolRule {
    /// How it is known.
    pub(crate) fn source(&self) -> &str {
        self.because.as_deref().unwrap_or("declared in the manifest")
    }
}

impl Interpretation<'_> {
    /// The least sure first.
    pub(crate) fn tools(&self, history: &History, manifest: &Manifest) -> Vec<ToolMeaning> {
        self.tools_among(history, manifest, |_| true)
    }

    pub(super) fn tools_among(
        &self,
        history: &History,
        manifest: &Manifest,
        is_wanted: impl Fn(&ToolCall) -> bool,
    ) -> Vec<ToolMeaning> {
        let has_actions = self.signatures.0.values().any(|signature| signature.action.is_some());
        let mut tools = BTreeMap::<String, (usize, Option<&Access>)>::new();
        let mut operations = BTreeMap::<&str, (usize, &Access)>::new();
        let mut rest = &self.accesses[..];
        for (index, call) in history.calls.iter().enumerate() {
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|access| access.index == index).count());
            if call.change.is_some() || !is_wanted(call) {
                continue;
            }
            let with_action =
                has_actions.then(|| Some(format!("{}:{}", call.tool, action(&call.args.peek())?))).flatten();
            let name = with_action
                .filter(|name| self.signatures.0.contains_key(name))
                .unwrap_or_else(|| call.tool.to_string());
            let (calls, example) = tools.entry(name).or_default();
            *calls += 1;
            *example = example.or(own.first().filter(|_| self.call_meanings[index].certainty.is_some()));
            own.iter()
                .filter(|access| access.is_statement())
                .for_each(|access| operations.entry(access.operation()).or_insert((0, access)).0 += 1);
        }
        let tools = tools.into_iter().map(|(name, (calls, example))| self.tool(name, calls, example, manifest));
        let mut all: Vec<ToolMeaning> = tools
            .chain(operations.into_iter().map(|(name, (calls, example))| self.operation(name, calls, example)))
            .collect();
        all.sort_by_key(|tool| tool.certainty);
        all
    }

    fn tool(&self, name: String, calls: usize, example: Option<&Access>, manifest: &Manifest) -> ToolMeaning {
        let tool = self.signatures.0.get(&name).map_or(&*name, |signature| signature.tool(&name));
        let declared = || {
            Some(Proposal::of_entry(
                manifest.entries.get(manifest.entry(&name).or_else(|| manifest.entry(tool))?.0)?.clone(),
            ))
        };
        let proposal = self.proposals.tools.get(&name).cloned().or_else(|| declared().filter(|it| !it.is_inferred()));
        let Some((rule, proposal)) = proposal.and_then(|proposal| Some((proposal.rule()?, proposal))) else {
            let (does, because) =
                ("is not understood".to_owned(), "neither its name nor its values say what it does".to_owned());
            return ToolMeaning {
                entry: draft::unknown(&name)[1..].join("\n") + "\n",
                name,
                does,
                certainty: None,
                because,
                calls,
                learned: None,
            };
        };
        let languages =
            [(&rule.sql, "runs SQL"), (&rule.shell, "runs a command line"), (&rule.http, "makes an HTTP request")];
        let language = languages.into_iter().find_map(|(path, does)| path.as_ref().map(|_| does.to_owned()));
        let does = language
            .or_else(|| example.map(Access::meaning))
            .unwrap_or_else(|| "touches nothing that is followed".to_owned());
        ToolMeaning::new("tools", name, does, calls, &proposal)
    }

    fn operation(&self, name: &str, calls: usize, example: &Access) -> ToolMeaning {
        let plain = || Proposal { certainty: Certainty::Parsed, because: String::new(), table: toml::Table::new() };
        let proposal = self.proposals.operations.get(name).cloned().unwrap_or_else(plain);
        let meaning = ToolMeaning::new("operations", name.to_owned(), example.meaning(), calls, &proposal);
        ToolMeaning { certainty: Some(Certainty::Parsed), because: example.rule.source().to_owned(), ..meaning }
    }
}

impl ToolMeaning {
    /// A name or a path may be made of what a call was given.
    pub(crate) fn redact(&mut self, mask: impl Fn(&str) -> Cow<str>) {
        for text in [&mut self.name, &mut self.does, &mut self.entry].into_iter().chain(&mut self.learned) {
            *text = mask(text).into_owned();
        }
    }

    fn new(section: &str, name: String, does: String, calls: usize, proposal: &Proposal) -> Self {
        let entry = draft::entry(section, &name, proposal).join("\n") + "\n";
        let is_learned =
            proposal.certainty == Certainty::Observed && (section != "tools" || !name.contains(['*', '?']));
        let learned = is_learned.then(|| format!("{entry}{}\n", draft::standing(proposal).join("\n")));
        Self {
            name,
            does,
            certainty: Some(proposal.certainty),
            because: proposal.because.clone(),
            calls,
            entry,
            learned,
        }
    }
}
