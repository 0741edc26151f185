//! A running server's tools, learned as they are listed and called.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Map, Value};
use wildmatch::WildMatch;

use super::guess::MAX_TOOLS;
use super::manifest::template::{MAX_RESOURCES, Template};
use super::rule_set::RuleSet;
use super::signature::Signature;
use super::words::stems;
use super::{Access, CanonicalValue, Effect, Informs, Manifest, Op, Signatures, ToolRule, leaves};
use crate::analysis::trace::{Payload, ToolCall};

const MAX_NAME_BYTES: usize = 256;

pub(crate) struct Catalogue {
    manifest: Arc<Manifest>,
    signatures: Signatures,
    /// Each listed tool's place in the list.
    listed: HashMap<String, usize>,
    rule_set: RuleSet,
}

/// The read that shows what a write would change.
#[derive(Clone)]
pub(crate) struct PairedRead {
    pub(crate) tool: String,
    /// `None` if they cannot be told from the write's.
    pub(crate) arguments: Option<Value>,
    /// More than its name says that it changes nothing, so it may be called unasked.
    pub(crate) is_harmless: bool,
}

/// What a call's accesses leave out.
pub(crate) struct Coverage {
    pub(crate) may_write_elsewhere: bool,
    pub(crate) exceeded: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Limit {
    #[error(
        "It learns {MAX_TOOLS} tools at most, with names of up to {MAX_NAME_BYTES} bytes. Its manifest must name this one."
    )]
    Tools,
    #[error("It checks {MAX_RESOURCES} resources of one call at most. Split the batch.")]
    Resources,
}

impl Catalogue {
    pub(crate) fn new(manifest: Arc<Manifest>) -> Self {
        let signatures = Signatures::default();
        Self { rule_set: RuleSet::unlearned(&manifest, &signatures), manifest, signatures, listed: HashMap::default() }
    }

    pub(crate) fn knows(&self, tool: &str) -> bool {
        self.signatures.0.contains_key(tool) || self.signatures.0.len() >= MAX_TOOLS
    }

    /// Takes the tools of a `tools/list` result, and returns those that are within the limits.
    pub(crate) fn add_listed<'t>(&mut self, tools: &'t [Value]) -> Vec<(&'t str, &'t Value)> {
        let mut added = Vec::new();
        for tool in tools {
            let name = tool["name"].as_str().filter(|name| name.len() <= MAX_NAME_BYTES);
            let place = self.listed.len();
            if let Some(name) = name.filter(|name| place < MAX_TOOLS || self.listed.contains_key(*name)) {
                self.listed.entry(name.to_owned()).or_insert(place);
                self.signatures.0.remove(name);
                self.signatures.add_listed(std::slice::from_ref(tool));
                added.push((name, tool));
            }
        }
        self.rule_set = RuleSet::unlearned(&self.manifest, &self.signatures);
        added
    }

    /// Learns a tool that was not listed from its first call.
    pub(crate) fn meet(&mut self, call: &ToolCall) {
        if self.signatures.0.len() < MAX_TOOLS && call.tool.len() <= MAX_NAME_BYTES && self.signatures.meet(call) {
            self.rule_set = RuleSet::unlearned(&self.manifest, &self.signatures);
        }
    }

    /// What a call did or, if it has no result yet, what it will do if it succeeds.
    pub(crate) fn accesses<'c>(&self, call: &'c ToolCall) -> Vec<Access<'c>> {
        let mut accesses = Vec::new();
        self.rule_set.interpret(call, 0, &mut accesses);
        accesses
    }

    /// Like [`Self::accesses`], and says what they leave out.
    pub(crate) fn interpret<'c>(&self, call: &'c ToolCall) -> (Vec<Access<'c>>, Coverage) {
        let mut accesses = Vec::new();
        let meaning = self.rule_set.interpret(call, 0, &mut accesses);
        let was_inferred = self.signatures.0.contains_key(&*call.tool) && self.signatures.0.len() <= MAX_TOOLS;
        let is_full = self.signatures.0.len() >= MAX_TOOLS || call.tool.len() > MAX_NAME_BYTES;
        let is_unknown = meaning.certainty.is_none() && !self.has_read_only_hint(&call.tool);
        let is_unplaced = meaning.op.mutates() && meaning.untied;
        let too_many_tools = (is_unknown && is_full && !was_inferred).then_some(Limit::Tools);
        let exceeded = too_many_tools.or((meaning.op.mutates() && meaning.over_limit).then_some(Limit::Resources));
        let coverage = Coverage { may_write_elsewhere: is_unknown || is_unplaced || meaning.unchecked, exceeded };
        (accesses, coverage)
    }

    /// Whether more than a guess says that the call changes nothing. A command line may do anything besides reading.
    pub(crate) fn only_reads(&self, call: &ToolCall) -> bool {
        let Some(rule) = self.rule_set.rule(&call.tool, call.args.value()) else { return false };
        matches!(rule.op(), Op::Read | Op::List) && self.is_harmless(&call.tool, rule)
    }

    fn is_harmless(&self, tool: &str, read: &ToolRule) -> bool {
        !read.is_inferred() || self.has_read_only_hint(tool)
    }

    fn has_read_only_hint(&self, tool: &str) -> bool {
        self.signatures.0.get(tool).is_some_and(|signature| signature.hints.read_only == Some(true))
    }

    /// A read that takes only arguments that `call` has too, and so may show what it did. The nearest name wins.
    pub(crate) fn related_read(&self, call: &ToolCall) -> Option<PairedRead> {
        let (own_words, mut candidates) = (stems(&call.tool), Vec::new());
        for (tool, signature) in &self.signatures.0 {
            let Some(rule) = self.rule_set.rules.get(tool).filter(|rule| matches!(rule.op(), Op::Read | Op::List))
            else {
                continue;
            };
            let (mut arguments, mut lacks_one) = (Map::new(), false);
            for (name, shape) in &signature.args.fields {
                match call.args.value().get(name) {
                    Some(value) => drop(arguments.insert(name.clone(), value.clone())),
                    None => lacks_one |= !shape.is_optional,
                }
            }
            let likeness = (stems(tool).iter().filter(|word| own_words.contains(word)).count(), arguments.len());
            if !lacks_one && likeness != (0, 0) {
                let is_harmless = self.is_harmless(tool, rule);
                candidates.push((
                    likeness,
                    PairedRead { tool: tool.clone(), arguments: Some(arguments.into()), is_harmless },
                ));
            }
        }
        candidates.into_iter().max_by_key(|(likeness, _)| *likeness).map(|(_, read)| read)
    }

    /// Whether the lack of a paired read means that the agent has no way to read here.
    pub(crate) fn is_sure_of(&self, tool: &str) -> bool {
        self.listed.contains_key(tool) && self.manifest.declared(tool).is_none()
    }

    pub(crate) fn paired_read(&self, write: &Access) -> Option<PairedRead> {
        let is_offered = |name: &str| self.signatures.0.contains_key(name) || self.listed.is_empty();
        let readers = self.rule_set.rules.iter().filter(|(name, rule)| {
            matches!(rule.op(), Op::Read | Op::List) && rule.informs == Informs::AnyWrite && is_offered(name)
        });
        let candidates = readers.filter(|(name, _)| !name.contains(['*', '?'])).filter_map(|(name, rule)| {
            let covers = |template: &&Template| WildMatch::new(&template.pattern.text).matches(&write.resource.name);
            Some(self.candidate(name, rule, rule.resource.iter().find(covers)?, write))
        });
        candidates.min_by_key(|read| {
            let description = self.signatures.0.get(&read.tool).map_or("", |signature| &signature.description);
            let is_deprecated = description.to_lowercase().contains("deprecated");
            let is_usable = Reverse((read.arguments.is_some(), read.is_harmless));
            (is_usable, is_deprecated, self.listed.get(&read.tool).copied(), read.tool.clone())
        })
    }

    fn candidate(&self, tool: &str, rule: &ToolRule, template: &Template, write: &Access) -> PairedRead {
        let signature = self.signatures.0.get(tool);
        let reads_it_whole = |arguments: &Value| {
            let args = Payload::of(arguments);
            let call = ToolCall { tool: tool.into(), args, session: write.call.session.clone(), ..ToolCall::default() };
            matches!(&self.accesses(&call)[..],
                [read] if read.effect == Effect::Read { partial: false } && read.resource.name == write.resource.name)
        };
        PairedRead {
            tool: tool.to_owned(),
            arguments: arguments(template, signature, write).filter(reads_it_whole),
            is_harmless: self.is_harmless(tool, rule),
        }
    }
}

/// The write's keys in the places of the read's template, and whatever else the read requires under the same name.
fn arguments(template: &Template, read: Option<&Signature>, write: &Access) -> Option<Value> {
    let (given, mut arguments) = (write.call.args.value(), Map::new());
    let shape = |name: &str| read.and_then(|read| read.args.fields.get(name));
    for (place, key) in template.places().zip(&write.resource.keys) {
        let Some(&[name]) = place.argument_keys().as_deref() else { continue };
        if shape(name).is_some_and(|shape| shape.list) {
            return None;
        }
        let is_key = |value: &&Value| value.is_number() && CanonicalValue::from(*value).to_string() == *key;
        let number = leaves(given).find(is_key).filter(|_| shape(name).is_none_or(|shape| shape.number));
        arguments.insert(name.to_owned(), number.cloned().unwrap_or_else(|| key.as_str().into()));
    }
    let fields = read.filter(|read| read.is_defined).into_iter().flat_map(|read| &read.args.fields);
    for (name, _) in fields.filter(|(_, shape)| !shape.is_optional) {
        if !arguments.contains_key(name) {
            arguments.insert(name.clone(), given.get(name)?.clone());
        }
    }
    Some(arguments.into())
}
