//! Applies the rules of tools to a history's calls.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use rayon::prelude::*;
use regex::Regex;
use serde_json::Value;

use super::identity::is_idempotency_key;
use super::languages::shell::{CommandEffect, Script};
use super::manifest::template::Filled;
use super::outcome::outcome;
use super::path::Path;
use super::rule_set::RuleSet;
use super::view::{CallView, members};
use super::{
    Access, CanonicalValue, Effect, Failure, Manifest, Op, Outcome, Patch, Resource, Signatures, System, ToolRule,
    leaves,
};
use crate::analysis::crossing::{CallRole, Change};
use crate::analysis::trace::{self, History, Name, ToolCall};

/// How many calls are handed to a thread at once.
const BATCH_CALLS: usize = 512;
const BATCHES_AT_ONCE: usize = 32;

/// What a history's calls did.
#[derive(Debug, Default)]
pub(crate) struct Interpretation<'h> {
    /// In the order of the calls.
    pub(crate) accesses: Vec<Access<'h>>,
    /// One for each call.
    pub(crate) call_meanings: Vec<CallMeaning>,
}

/// How one call was understood.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallMeaning {
    pub(crate) op: Op,
    pub(crate) source: MeaningSource,
    /// It may have touched a resource that its recording does not name.
    pub(crate) untied: bool,
    /// It ran a shell command whose effect is not known.
    pub(crate) unchecked: bool,
    /// It names more resources than are checked, or its tool is past the number that are inferred.
    pub(crate) over_limit: bool,
    /// Its tool was guessed to change nothing, but it was given a statement, which may do anything.
    has_statement: bool,
    pub(crate) role: CallRole,
}

impl CallMeaning {
    fn new(op: Op, source: MeaningSource) -> Self {
        let change = if op.mutates() { Change::Yes } else { Change::Unconcerned };
        let role = CallRole { change, is_in_doubt: false, is_routine: false, is_local: false };
        Self { op, source, untied: false, unchecked: false, over_limit: false, has_statement: false, role }
    }

    /// Whether the rules know all that it did, if only by a guess.
    pub(crate) fn is_understood(&self) -> bool {
        self.source != MeaningSource::Unknown
            && !(self.untied || self.unchecked || self.over_limit || self.has_statement)
    }

    fn with_role(mut self, view: &CallView, rule: Option<&ToolRule>, accesses: &[Access]) -> Self {
        self.has_statement = self.source == MeaningSource::Inferred && !self.op.mutates() && has_statement(&view.args);
        let changes = |access: &Access| access.is_mutation() || access.effect == Effect::Select;
        let change = match () {
            () if view.call.container => Change::Unconcerned,
            () if self.op.mutates() || accesses.iter().any(changes) => Change::Yes,
            () if self.source == MeaningSource::Unknown || self.unchecked || self.has_statement => Change::Maybe,
            () if self.op == Op::None && accesses.is_empty() => Change::Unconcerned,
            () => Change::No,
        };
        let outcome = accesses.first().map_or_else(|| outcome(view, &ToolRule::default()), |access| access.outcome);
        let is_shell = rule.is_some_and(|rule| rule.shell.is_some());
        // A command that ran to its end and failed, as tests do, leaves no doubt.
        let is_in_doubt = outcome == Outcome::Unknown || outcome != Outcome::Ok && !is_shell;
        let is_local = is_shell || accesses.iter().any(|access| access.resource.system == System::Host);
        Self { role: CallRole { change, is_in_doubt, is_routine: is_shell && change != Change::Yes, is_local }, ..self }
    }
}

/// Where the knowledge of a tool's effect comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MeaningSource {
    /// In the manifest, or in a preset.
    Declared,
    Inferred,
    Unknown,
}

impl<'h> Interpretation<'h> {
    pub(crate) fn accesses_of(&self, call: usize) -> &[Access<'h>] {
        let first = self.accesses.partition_point(|access| access.index < call);
        let count = self.accesses[first..].iter().take_while(|access| access.index == call).count();
        &self.accesses[first..first + count]
    }
}

impl Manifest {
    pub(crate) fn interpret<'h>(&self, history: &'h History) -> Interpretation<'h> {
        let rule_set = RuleSet::new(self, &Signatures::of(history, self));
        let batch = |&first: &usize| {
            let calls = history.calls[first..].iter().take(BATCH_CALLS).zip(first..);
            let mut accesses = Vec::with_capacity(BATCH_CALLS);
            let meanings: Vec<_> = calls.map(|(call, index)| rule_set.interpret(call, index, &mut accesses)).collect();
            (accesses, meanings)
        };
        // Room that is never written to takes no memory, whereas a list that grows is there twice.
        let accesses = Vec::with_capacity(2 * history.calls.len());
        let mut all = Interpretation { accesses, call_meanings: Vec::with_capacity(history.calls.len()) };
        for wave in Vec::from_iter((0..history.calls.len()).step_by(BATCH_CALLS)).chunks(BATCHES_AT_ONCE) {
            for (accesses, meanings) in wave.par_iter().map(batch).collect::<Vec<_>>() {
                all.accesses.extend(accesses);
                all.call_meanings.extend(meanings);
            }
        }
        all
    }
}

impl RuleSet {
    /// Adds what the call at `index` did to `accesses`.
    pub(crate) fn interpret<'h>(
        &self,
        call: &'h ToolCall,
        index: usize,
        accesses: &mut Vec<Access<'h>>,
    ) -> CallMeaning {
        if let Some(change) = &call.change {
            return outside_change(call, index, change, accesses);
        }
        let view = CallView::new(call);
        let (rule, first) = (self.rule(&call.tool, &view.args), accesses.len());
        let meaning = match rule.map(|rule| (rule, &rule.shell)) {
            Some((rule, Some(command))) => run_shell(rule, command, &view, index, accesses),
            Some((rule, None)) => apply(rule, &view, index, accesses),
            None => {
                CallMeaning { over_limit: self.is_over_limit, ..CallMeaning::new(Op::None, MeaningSource::Unknown) }
            }
        };
        meaning.with_role(&view, rule.map(AsRef::as_ref), &accesses[first..])
    }
}

/// Whether an argument is code in some language, as against a name or prose.
fn has_statement(args: &Value) -> bool {
    let is_code = |text: &str| text.contains(char::is_whitespace) && text.contains(['=', '{', ';']);
    leaves(args).filter_map(Value::as_str).any(is_code)
}

fn apply<'h>(rule: &Arc<ToolRule>, view: &CallView<'h>, index: usize, accesses: &mut Vec<Access<'h>>) -> CallMeaning {
    let mut meaning =
        CallMeaning::new(rule.op(), if rule.inferred { MeaningSource::Inferred } else { MeaningSource::Declared });
    let call = view.call;
    if rule.op().mutates() && is_dry_run(&view.args) {
        return CallMeaning { op: Op::None, ..meaning };
    }
    let effects = rule.resource.iter().enumerate();
    let effects = effects.filter_map(|(place, template)| Some((template, effect(rule, place, view)?)));
    let uses = rule.uses.iter().map(|template| (template, Effect::Use { pops: false }));
    let selects = rule.selects.iter().map(|template| (template, Effect::Select));
    let mut effects = effects.chain(uses).chain(selects).peekable();
    if effects.peek().is_none() {
        return meaning;
    }

    let outcome = outcome(view, rule);
    let token = |path: &Option<Path>| {
        view.canonical(path.as_ref()?)
            .filter(|token| *token != CanonicalValue::Null && *token != CanonicalValue::Text("".into()))
    };
    let (field, value) = fields(&rule.value, view);
    let value = match outcome {
        _ if rule.op().mutates() => value,
        Outcome::Ok => value.or_else(|| says_it_is_absent(view.result()).then_some(CanonicalValue::Null)),
        Outcome::Failed(Failure::NotFound) => Some(CanonicalValue::Null),
        _ => None,
    };
    let idempotency_key =
        token(&rule.idempotency_key).or_else(|| rule.op().mutates().then(|| named_key(&view.args))?).map(Box::new);
    let system = if rule.local { System::Host } else { System::Shared };
    let first = accesses.len();
    for (template, effect) in effects {
        let Filled { mut resources, is_cut } = template.fill(view, system);
        meaning.over_limit |= is_cut;
        if resources.is_empty() && matches!(effect, Effect::Create { .. } | Effect::Send) {
            resources.extend(template.collection(system));
        }
        // A call that failed touched nothing, whatever it lacked.
        meaning.untied |= resources.is_empty() && matches!(outcome, Outcome::Ok | Outcome::Unknown);
        // A batch has a value for each of its resources, and together they are the value of none.
        let is_batch = resources.len() > 1 && rule.value.iter().any(|path| view.all(path).len() > 1);
        let value = value.as_ref().filter(|_| !is_batch);
        let version = token(&rule.version).map(Box::new);
        accesses.extend(resources.into_iter().map(|resource| Access {
            call,
            index,
            rule: Arc::clone(rule),
            resource,
            effect: effect.clone(),
            outcome,
            value: value.cloned(),
            field: field.clone(),
            version: version.clone(),
            idempotency_key: idempotency_key.clone(),
        }));
    }
    drop_repeats(accesses, first);
    // With whole arguments, a list's other resource is merely optional.
    meaning.untied &= accesses.len() == first || call.args.cut;
    meaning
}

fn run_shell<'h>(
    rule: &ToolRule,
    command: &Path,
    view: &CallView<'h>,
    index: usize,
    accesses: &mut Vec<Access<'h>>,
) -> CallMeaning {
    let call = view.call;
    let script = Script::of(view, command);
    let (first, outcome) = (accesses.len(), outcome(view, rule));
    accesses.extend(script.steps.into_iter().map(|CommandEffect { rule, resource, effect, value }| Access {
        call,
        index,
        rule,
        resource,
        effect,
        outcome,
        value,
        field: None,
        version: None,
        idempotency_key: None,
    }));
    drop_repeats(accesses, first);
    let op = match &accesses[first..] {
        [] => Op::None,
        own if own.iter().all(Access::is_observation) => Op::Read,
        _ => Op::Update,
    };
    CallMeaning { unchecked: script.has_unchecked, ..CallMeaning::new(op, MeaningSource::Declared) }
}

/// Leaves one access of each sort to each resource, from `first` on.
fn drop_repeats(accesses: &mut Vec<Access>, first: usize) {
    if accesses.len() > first + 1 {
        let mut seen = HashSet::default();
        let mut own = accesses.split_off(first);
        own.retain(|access| seen.insert((access.resource.name.clone(), std::mem::discriminant(&access.effect))));
        accesses.append(&mut own);
    }
}

/// The names of the fields that a call reads or sets, and their value. Several make one object.
fn fields(paths: &[Path], view: &CallView) -> (Option<Name>, Option<CanonicalValue>) {
    if let [path] = paths {
        return (Some(path.last_name().clone()), view.canonical(path));
    }
    let given: Vec<&Path> = paths.iter().filter(|path| view.all(path).iter().any(|value| !value.is_null())).collect();
    match given[..] {
        [] => (None, None),
        [path] => (Some(path.last_name().clone()), view.canonical(path)),
        _ => {
            let mut names: Vec<&str> = given.iter().map(|path| &**path.last_name()).collect();
            names.sort_unstable();
            let entry = |path: &&Path| Some((path.last_name().to_string(), view.canonical(path)?.to_string()));
            let object = given.iter().map(entry).collect::<Option<Value>>();
            (Some(names.join(", ").into()), object.as_ref().map(CanonicalValue::from))
        }
    }
}

/// What a call does to the rule's resource at `place`.
fn effect(rule: &ToolRule, place: usize, view: &CallView) -> Option<Effect> {
    let partial = || rule.partial.iter().any(|path| view.is_set(path)) || says_there_is_more(view.result());
    Some(match rule.op() {
        Op::None => return None,
        Op::Read => Effect::Read { partial: partial() },
        Op::List => Effect::List { partial: partial() },
        Op::Create => Effect::Create { appends: rule.resource.get(place)?.is_collection() },
        Op::Send => Effect::Send,
        Op::Delete => Effect::Delete,
        Op::Update => match (rule.delta.get(place).or(rule.delta.first()), patch(rule, view)) {
            (Some(delta), _) => {
                let amount = view.canonical(&delta.amount).and_then(|amount| amount.number());
                Effect::Delta(amount.map(|amount| if delta.subtracts { -amount } else { amount }))
            }
            (None, Some(patch)) => Effect::Patch(Box::new(patch)),
            (None, None) => Effect::Replace { overwrote: rule.upsert && says_it_overwrote(view.result()) },
        },
    })
}

fn patch(rule: &ToolRule, view: &CallView) -> Option<Patch> {
    let mut patch = match rule.patch {
        Some(false) => return None,
        Some(true) => Patch::implied_by(&view.args).unwrap_or_default(),
        None => Patch::implied_by(&view.args)?,
    };
    if !rule.value.is_empty() {
        let values: Vec<_> = rule.value.iter().flat_map(|path| view.all(path)).collect();
        let values = values
            .iter()
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value.as_ref()), Vec::as_slice));
        // A structure could be laid out in any way when it is read back, so its text counts as unknown.
        patch.new = values
            .filter(|value| value.is_string() || value.is_number())
            .map(|value| CanonicalValue::from(value).to_string())
            .collect();
    }
    Some(patch)
}

fn named_key(args: &Value) -> Option<CanonicalValue> {
    let is_given = |value: &Value| {
        value.is_number()
            || value.as_str().is_some_and(|key| !key.is_empty() && !crate::analysis::trace::is_placeholder(key))
    };
    args.as_object()?
        .iter()
        .find(|(name, value)| is_given(value) && is_idempotency_key(name))
        .map(|(_, key)| CanonicalValue::from(key))
}

fn is_dry_run(args: &Value) -> bool {
    members(args, &["dry_run", "dryRun", "DryRun"]).any(|flag| flag == true)
}

/// Some tools report what is missing as an ordinary result.
fn says_it_is_absent(result: &Value) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)^[ -~]{0,80}(?:not found|does not exist|no such )[ -~]{0,80}$")
            .expect("the pattern is valid")
    });
    result.as_str().is_some_and(|text| text.len() < 200 && WORDS.is_match(text))
        || members(result, &["content", "value", "data", "result", "item"]).any(Value::is_null)
}

fn says_there_is_more(result: &Value) -> bool {
    result.as_str().is_some_and(says_lines_were_left_out)
        || members(result, &["truncated", "is_truncated", "isTruncated", "has_more", "hasMore"])
            .any(|flag| flag == true)
        || members(result, &["next_cursor", "nextCursor", "next_page_token", "nextPageToken"])
            .any(|cursor| cursor.as_str().is_some_and(|cursor| !cursor.is_empty()))
}

/// A tracer's own mark of a cut does not speak of lines.
fn says_lines_were_left_out(text: &str) -> bool {
    static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)truncated.{0,40}\n?.{0,40}(?:[0-9] lines|lines [0-9])|[0-9] (?:more )?lines.{0,20}truncated")
            .expect("the pattern is valid")
    });
    notices(text).into_iter().any(|notice| NOTICE.is_match(notice))
        || lines_shown(text).is_some_and(|[first, last, all]| first > 1 || last < all)
}

/// The first line, the last and the total, from such words as "lines 1-100 of 131".
pub(crate) fn lines_shown(text: &str) -> Option<[u64; 3]> {
    static RANGE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)lines ([0-9]+) ?[-–] ?([0-9]+) of ([0-9]+)").expect("the pattern is valid"));
    let (_, [first, last, all]) = notices(text).into_iter().find_map(|notice| RANGE.captures(notice))?.extract();
    Some([first.parse().ok()?, last.parse().ok()?, all.parse().ok()?])
}

/// A tool speaks of its output in the first or last words.
fn notices(text: &str) -> [&str; 2] {
    const NOTICE_BYTES: usize = 160;
    let end = text.floor_char_boundary(text.len().saturating_sub(NOTICE_BYTES));
    [&text[..text.floor_char_boundary(NOTICE_BYTES)], &text[end..]]
}

fn says_it_overwrote(result: &Value) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(?:^|\s)(?:overwr(?:ote|itten)|updated?|replaced)(?:$|[\s:.,])").expect("the pattern is valid")
    });
    let says_so =
        |text: &Value| text.as_str().is_some_and(|text| WORDS.is_match(text) && !text.to_lowercase().contains("creat"));
    says_so(result)
        || result["created"] == false
        || members(result, &["overwritten", "overwrote", "replaced", "existed"]).any(|flag| flag == true)
        || members(result, &["type", "status", "action", "result", "message"]).any(says_so)
}

fn outside_change<'h>(
    call: &'h ToolCall,
    index: usize,
    change: &trace::Change,
    accesses: &mut Vec<Access<'h>>,
) -> CallMeaning {
    static RULE: LazyLock<Arc<ToolRule>> =
        LazyLock::new(|| Arc::new(ToolRule { op: Some(Op::Update), blind: Some(true), ..ToolRule::default() }));
    accesses.push(Access {
        call,
        index,
        rule: Arc::clone(&RULE),
        resource: Resource::named(&change.resource),
        effect: Effect::Replace { overwrote: false },
        outcome: Outcome::Ok,
        value: change.value.as_ref().map(CanonicalValue::from),
        field: None,
        version: None,
        idempotency_key: None,
    });
    CallMeaning::new(Op::Update, MeaningSource::Declared)
}
