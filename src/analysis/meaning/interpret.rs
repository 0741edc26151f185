//! Finds what each call of a history did, and how sure that is.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use rayon::prelude::*;
use serde_json::Value;

use super::apply::apply;
use super::languages::{self, Transaction};
use super::outcome::outcome;
use super::proposal::Proposals;
use super::rule_set::RuleSet;
use super::view::{CallView, members};
use super::{
    Access, CanonicalValue, Certainty, Effect, Manifest, Op, Outcome, Resource, Signatures, System, ToolRule,
    containers, drawn, learn, leaves,
};
use crate::analysis::crossing::{CallRole, Change};
use crate::analysis::trace::{self, History, ToolCall};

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
    pub(super) signatures: Signatures,
    pub(super) proposals: Proposals,
}

/// How one call was understood.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallMeaning {
    pub(crate) op: Op,
    /// `None` if nothing is known of its tool.
    pub(crate) certainty: Option<Certainty>,
    /// It may have touched a resource that its recording does not name.
    pub(crate) untied: bool,
    /// It ran a command, a statement or a request whose effect is not known.
    pub(crate) unchecked: bool,
    /// It names more resources than are checked, or its tool is past the number that are inferred.
    pub(crate) over_limit: bool,
    /// Its tool was guessed to change nothing, but it was given a statement, which may do anything.
    pub(super) has_statement: bool,
    /// It was guessed to edit something, in a way that is not known.
    pub(crate) is_vague_edit: bool,
    pub(super) transaction: Option<Transaction>,
    /// Its command line ran in whichever folder its shell was in.
    pub(super) assumes_folder: bool,
    /// Its command line ended in another folder than the recorded one.
    pub(super) leaves_folder: bool,
    pub(crate) role: CallRole,
}

impl CallMeaning {
    pub(super) fn new(op: Op, certainty: Option<Certainty>) -> Self {
        let change = if op.mutates() { Change::Yes } else { Change::Unconcerned };
        let role = CallRole { change, is_in_doubt: false, is_routine: false, is_local: false, is_contradicted: false };
        Self {
            op,
            certainty,
            untied: false,
            unchecked: false,
            over_limit: false,
            has_statement: false,
            is_vague_edit: false,
            transaction: None,
            assumes_folder: false,
            leaves_folder: false,
            role,
        }
    }

    /// Whether the rules know all that it did, if only by a guess.
    pub(crate) fn is_understood(&self) -> bool {
        self.certainty.is_some() && !(self.untied || self.unchecked || self.over_limit || self.has_statement)
    }

    pub(crate) fn is_guess(&self) -> bool {
        self.certainty == Some(Certainty::Guessed)
    }

    fn with_role(mut self, view: &CallView, rule: Option<&ToolRule>, accesses: &[Access]) -> Self {
        self.has_statement = self.is_guess() && !self.op.mutates() && has_statement(&view.args);
        let is_vague = |access: &Access| {
            !access.rule.commutative
                && matches!(&access.effect, Effect::Patch(patch) if patch.new.is_empty() && patch.old.is_empty())
        };
        // What is at a position depends on every change before it.
        let is_by_position =
            || self.op.mutates() && members(&view.args, &["index", "idx", "position"]).any(Value::is_number);
        self.is_vague_edit = self.is_guess() && (is_by_position() || accesses.iter().any(is_vague));
        let changes = |access: &Access| access.is_mutation() || access.effect == Effect::Select;
        let change = match () {
            () if view.call.container => Change::Unconcerned,
            () if self.op.mutates() || accesses.iter().any(changes) => Change::Yes,
            () if self.certainty.is_none() || self.unchecked || self.has_statement => Change::Maybe,
            () if self.op == Op::None && accesses.is_empty() => Change::Unconcerned,
            () => Change::No,
        };
        let outcome = accesses.first().map_or_else(|| outcome(view, &ToolRule::default()), |access| access.outcome);
        let is_shell = rule.is_some_and(|rule| rule.shell.is_some());
        // A command that ran to its end and failed, as tests do, leaves no doubt.
        let is_in_doubt = outcome == Outcome::Unknown || outcome != Outcome::Ok && !is_shell;
        let is_local =
            is_shell && accesses.is_empty() || accesses.iter().any(|access| access.resource.system == System::Host);
        let is_routine = is_shell && change != Change::Yes;
        Self { role: CallRole { change, is_in_doubt, is_routine, is_local, ..self.role }, ..self }
    }
}

impl<'h> Interpretation<'h> {
    pub(crate) fn accesses_of(&self, call: usize) -> &[Access<'h>] {
        accesses_of(&self.accesses, call)
    }
}

/// Those of one call, among accesses that are in the order of their calls.
pub(crate) fn accesses_of<'a, 'h>(accesses: &'a [Access<'h>], call: usize) -> &'a [Access<'h>] {
    &accesses[places_of(accesses, call)]
}

pub(super) fn accesses_of_mut<'a, 'h>(
    accesses: &'a mut [Access<'h>],
    call: usize,
) -> std::slice::IterMut<'a, Access<'h>> {
    let places = places_of(accesses, call);
    accesses[places].iter_mut()
}

fn places_of(accesses: &[Access], call: usize) -> std::ops::Range<usize> {
    let first = accesses.partition_point(|access| access.index < call);
    first..first + accesses[first..].iter().take_while(|access| access.index == call).count()
}

impl Manifest {
    pub(crate) fn interpret<'h>(&self, history: &'h History) -> Interpretation<'h> {
        let manifest = self.informed_for(history);
        let signatures = Signatures::of(history, &manifest);
        let proposals = learn::proposals(&manifest, &signatures, history);
        let rule_set = RuleSet::new(&manifest, &signatures, &proposals);
        let batch = |&first: &usize| {
            let calls = history.calls[first..].iter().take(BATCH_CALLS).zip(first..);
            let mut accesses = Vec::with_capacity(BATCH_CALLS);
            let meanings: Vec<_> = calls.map(|(call, index)| rule_set.interpret(call, index, &mut accesses)).collect();
            (accesses, meanings)
        };
        // Room that is never written to takes no memory, whereas a list that grows is there twice.
        let accesses = Vec::with_capacity(2 * history.calls.len());
        let mut all =
            Interpretation { accesses, call_meanings: Vec::with_capacity(history.calls.len()), signatures, proposals };
        for wave in Vec::from_iter((0..history.calls.len()).step_by(BATCH_CALLS)).chunks(BATCHES_AT_ONCE) {
            for (accesses, meanings) in wave.par_iter().map(batch).collect::<Vec<_>>() {
                all.accesses.extend(accesses);
                all.call_meanings.extend(meanings);
            }
        }
        for (call, meaning) in history.calls.iter().zip(&mut all.call_meanings) {
            meaning.role.is_contradicted =
                meaning.certainty.is_none() && all.proposals.contradicted.contains(&*call.tool);
        }

        // What a call did can depend on the calls around it.
        languages::end_transactions(&mut all, history);
        languages::shell::doubt_folders(&mut all, history);
        containers::stand_aside(&mut all, history);
        drawn::place_write_backs(&mut all, history);
        drawn::add_reads(&mut all, history);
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
        let meaning = match rule {
            Some(rule) if rule.has_language() => self.languages.read(rule, &view, index, accesses),
            Some(rule) => {
                let meaning = apply(rule, &view, index, accesses);
                self.languages.correct_guess(&view, index, &mut accesses[first..]);
                meaning
            }
            None => self
                .languages
                .read_child_spans(&view, index, accesses)
                .unwrap_or(CallMeaning { over_limit: self.is_over_limit, ..CallMeaning::new(Op::None, None) }),
        };
        drop_repeats(accesses, first);
        meaning.with_role(&view, rule.map(AsRef::as_ref), &accesses[first..])
    }
}

/// Whether an argument is code in some language, as against a name or prose.
fn has_statement(args: &Value) -> bool {
    let is_code = |text: &str| text.contains(char::is_whitespace) && text.contains(['=', '{', ';']);
    leaves(args).filter_map(Value::as_str).any(is_code)
}

/// Leaves one access of each sort to each resource, from `first` on.
fn drop_repeats(accesses: &mut Vec<Access>, first: usize) {
    if accesses.len() > first + 1 {
        let mut seen = HashSet::default();
        let mut own = accesses.split_off(first);
        let sort = |access: &Access| {
            (access.resource.name.clone(), std::mem::discriminant(&access.effect), access.field().map(str::to_owned))
        };
        own.retain(|access| seen.insert(sort(access)));
        accesses.append(&mut own);
    }
}

fn outside_change<'h>(
    call: &'h ToolCall,
    index: usize,
    change: &trace::Change,
    accesses: &mut Vec<Access<'h>>,
) -> CallMeaning {
    static RULE: LazyLock<Arc<ToolRule>> =
        LazyLock::new(|| Arc::new(ToolRule { op: Some(Op::Update), blind: Some(true), ..ToolRule::default() }));
    let (resource, effect) = (Resource::named(&change.resource), Effect::Replace { overwrote: false });
    let access = Access::new((call, index), Arc::clone(&RULE), resource, effect, Outcome::Ok);
    accesses.push(Access { value: change.value.as_ref().map(CanonicalValue::from), ..access });
    CallMeaning::new(Op::Update, Some(Certainty::Declared))
}
