//! Tools whose argument says what each call does: SQL, a command line, an HTTP request.

mod child_spans;
mod http;
mod recognise;
mod redis;
pub(super) mod shell;
mod sql;
mod stated;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

pub(super) use self::recognise::{LanguageCounts, proposal};
pub(super) use self::sql::{Transaction, end_transactions};
pub(crate) use self::stated::stated_values;
use super::apply::{is_dry_run, scope};
use super::cache::Cache;
use super::manifest::template::MAX_RESOURCES;
use super::outcome::outcome;
use super::proposal::Proposal;
use super::resource::ResourcePattern;
use super::view::CallView;
use super::{Access, CallMeaning, Certainty, Effect, Fields, Op, Outcome, Patch, Resource, System, ToolRule};

/// What the readers remember from call to call.
pub(super) struct Languages {
    /// What the manifest says, or read-backs show, of an operation.
    known: BTreeMap<String, Proposal>,
    rules: Cache<Arc<ToolRule>>,
    patterns: Cache<Arc<ResourcePattern>>,
    plans: sql::Plans,
}

/// Reads the statements of one call.
struct Reader<'a, 'h> {
    languages: &'a Languages,
    view: &'a CallView<'h>,
    index: usize,
    accesses: Vec<Access<'h>>,
    /// That of the call as a whole.
    outcome: Outcome,
    meaning: CallMeaning,
}

impl Languages {
    pub(super) fn new(known: &BTreeMap<String, Proposal>) -> Self {
        Self { known: known.clone(), rules: Cache::default(), patterns: Cache::default(), plans: Cache::default() }
    }

    pub(super) fn read<'h>(
        &self,
        rule: &ToolRule,
        view: &CallView<'h>,
        index: usize,
        accesses: &mut Vec<Access<'h>>,
    ) -> CallMeaning {
        let mut reader = self.reader(view, index, outcome(view, rule));
        if is_dry_run(&view.args) {
            return reader.meaning;
        }
        let given = [&rule.shell, &rule.sql, &rule.http].map(|path| view.all(path.as_ref()?).into_iter().next());
        match given.each_ref().map(Option::as_deref) {
            [Some(command), ..] => reader.shell(command),
            [_, Some(statements), _] => reader.sql_argument(statements),
            [.., Some(request)] => reader.http_argument(request),
            _ => reader.meaning.unchecked = true,
        }
        if let Some(scope) = scope(rule, view) {
            reader.accesses.iter_mut().for_each(|access| access.resource.scope = Some(scope.clone()));
        }
        reader.finish(accesses)
    }

    fn reader<'a, 'h>(&'a self, view: &'a CallView<'h>, index: usize, outcome: Outcome) -> Reader<'a, 'h> {
        let meaning = CallMeaning::new(Op::None, Some(Certainty::Parsed));
        Reader { languages: self, view, index, accesses: Vec::new(), outcome, meaning }
    }

    /// The rule of a sort of statement or request, which is `defaults` unless more is known of it.
    fn operation(&self, name: &str, language: &str, defaults: ToolRule) -> Arc<ToolRule> {
        self.rules.get_or_make(name, || {
            let known = self.known.get(name);
            let rule: ToolRule = known.and_then(|known| known.table.clone().try_into().ok()).unwrap_or_default();
            let more = known.map_or_else(String::new, |known| format!(", and {}", known.because));
            Arc::new(ToolRule {
                op: defaults.op,
                atomic: defaults.atomic,
                upsert: true,
                certainty: Certainty::Parsed,
                because: Some(format!("parsed from its {language}{more}")),
                operation: Some(name.into()),
                ..rule
            })
        })
    }

    /// A resource of this pattern, with its name and keys still to be pushed.
    fn resource(&self, system: System, pattern: &str) -> Resource {
        Resource::new(system, self.patterns.get_or_make(pattern, || ResourcePattern::new(pattern.to_owned())))
    }
}

impl<'h> Reader<'_, 'h> {
    fn push(&mut self, rule: &Arc<ToolRule>, resource: Resource, effect: Effect) -> &mut Access<'h> {
        if self.accesses.len() == MAX_RESOURCES {
            self.meaning.over_limit = true;
            self.accesses.pop();
        }
        let place = self.accesses.len();
        self.accesses.push(Access::new((self.view.call, self.index), Arc::clone(rule), resource, effect, self.outcome));
        &mut self.accesses[place]
    }

    fn finish(mut self, accesses: &mut Vec<Access<'h>>) -> CallMeaning {
        for access in self.accesses.iter_mut().filter(|access| access.is_statement()) {
            overrule(access, self.view);
        }
        let change = self.accesses.iter().find(|access| !access.is_observation()).or(self.accesses.first());
        let op = change.map_or(Op::None, |access| match access.effect {
            Effect::Read { .. } => Op::Read,
            Effect::List { .. } => Op::List,
            Effect::Create { .. } => Op::Create,
            Effect::Send => Op::Send,
            Effect::Delete => Op::Delete,
            _ => Op::Update,
        });
        accesses.append(&mut self.accesses);
        CallMeaning { op: if self.meaning.untied && !op.mutates() { Op::Update } else { op }, ..self.meaning }
    }
}

/// A method says only what a request usually does. What is known of its operation outranks that.
fn overrule(access: &mut Access, view: &CallView) {
    let rule = Arc::clone(&access.rule);
    if rule.owner.is_none() && rule.delta.is_empty() && rule.patch.is_none() {
        return;
    }
    let view = CallView::new(view.call).with_args(access.arguments());
    access.resource.scope = scope(&rule, &view).or(access.resource.scope.take());
    if !matches!(access.effect, Effect::Replace { .. }) {
        return;
    }
    if let Some(delta) = rule.delta.first() {
        (access.effect, access.value) = (Effect::Delta(delta.of(&view)), None);
        access.fields = Fields::One(delta.amount.last_name().clone());
    } else if rule.patch == Some(true) {
        let text = access.value.take().filter(|_| matches!(access.fields, Fields::One(_))).map(|value| value.to_json());
        let new = text.as_ref().and_then(Value::as_str).map(str::to_owned).into_iter().collect();
        access.effect = Effect::Patch(Box::new(Patch { new, ..Patch::default() }));
    }
}

/// What stands for a statement's arguments.
fn request(arguments: &Map<String, Value>) -> Option<crate::analysis::trace::Name> {
    serde_json::to_string(arguments).ok().map(Into::into)
}
