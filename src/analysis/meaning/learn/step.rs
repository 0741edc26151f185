//! A call, or one statement of it, as named values that can be compared with another's.

use std::borrow::Cow;

use serde_json::Value;

use crate::analysis::meaning::collect::action;
use crate::analysis::meaning::path::child;
use crate::analysis::meaning::record::structured;
use crate::analysis::meaning::rule_set::RuleSet;
use crate::analysis::meaning::view::CallView;
use crate::analysis::meaning::{Access, Effect, Failure, Op, Outcome, Signatures, plain_outcome};
use crate::analysis::trace::{History, Name, ToolCall, is_placeholder};

const MAX_DEPTH: usize = 4;
const MAX_FIELDS: usize = 64;

pub(super) struct Step<'h> {
    pub(super) call: &'h ToolCall,
    /// The tool, or the sort of statement.
    pub(super) operation: Name,
    pub(super) is_statement: bool,
    pub(super) role: Role,
    /// Only its name says that it changes something, and a word may mean anything in another language.
    pub(super) is_guessed_change: bool,
    pub(super) outcome: Outcome,
    pub(super) args: Values,
    pub(super) result: Values,
    /// The result was a structure as it was recorded, so a manifest's path can lead into it.
    pub(super) has_paths: bool,
}

/// What it is taken to do before anything is learned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Reads,
    /// It sets or adjusts a value, by a guess or by a default.
    Updates,
    Adds,
    /// It changes something in a way that read-backs do not correct.
    Fixed,
    Unknown,
}

/// Each with its path, such as `args.sku`. A list is one value.
#[derive(Default, PartialEq)]
pub(super) struct Values(pub(super) Vec<(String, Value)>);

impl Values {
    fn of(root: &str, value: &Value) -> Self {
        let mut values = Self::default();
        values.add(root.to_owned(), value, MAX_DEPTH);
        values
    }

    fn add(&mut self, path: String, value: &Value, depth: usize) {
        match value {
            _ if self.0.len() >= MAX_FIELDS || value.as_str().is_some_and(is_placeholder) => {}
            Value::Object(fields) if depth > 0 => {
                fields
                    .iter()
                    .filter_map(|(key, field)| Some((child(&path, key)?, field)))
                    .for_each(|(path, field)| self.add(path, field, depth - 1));
            }
            // One row is a record as much as a list.
            Value::Array(rows)
                if depth > 0 && path.starts_with("result") && matches!(&rows[..], [only] if only.is_object()) =>
            {
                self.add(format!("{path}[0]"), &rows[0], depth - 1);
                self.0.push((path, value.clone()));
            }
            _ => self.0.push((path, value.clone())),
        }
    }

    pub(super) fn get(&self, path: &str) -> Option<&Value> {
        self.0.iter().find(|(own, _)| own == path).map(|(_, value)| value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Value)> + Clone {
        self.0.iter().map(|(path, value)| (path.as_str(), value))
    }
}

/// The key that a path ends in; `None` for a bare result.
pub(super) fn last_name(path: &str) -> Option<&str> {
    path.strip_suffix("']")
        .and_then(|path| path.rsplit_once("['"))
        .or_else(|| path.rsplit_once('.'))
        .map(|(_, name)| name)
}

impl<'h> Step<'h> {
    pub(super) fn of(history: &'h History, index: usize, signatures: &Signatures, rule_set: &RuleSet) -> Vec<Self> {
        let (call, mut accesses) = (&history.calls[index], Vec::new());
        let meaning = rule_set.interpret(call, index, &mut accesses);
        let view = CallView::new(call);
        if rule_set.rule(&call.tool, &view.args).is_some_and(|rule| rule.has_language())
            || accesses.iter().any(Access::is_statement)
        {
            return accesses
                .iter()
                .filter(|access| access.is_statement())
                .take(MAX_FIELDS)
                .map(Self::of_statement)
                .collect();
        }
        let with_action = action(&view.args)
            .map(|action| format!("{}:{action}", call.tool))
            .filter(|name| signatures.0.contains_key(name));
        let first = accesses.first();
        let is_an_edit =
            first.is_some_and(|access| matches!(&access.effect, Effect::Patch(patch) if !patch.old.is_empty()));
        let role = match meaning.op {
            Op::Read | Op::List => Role::Reads,
            Op::None if meaning.certainty.is_none() => Role::Unknown,
            Op::None => return Vec::new(),
            _ if is_an_edit || first.is_some_and(|access| !access.rule.is_inferred()) => Role::Fixed,
            Op::Update => Role::Updates,
            Op::Create | Op::Send => Role::Adds,
            Op::Delete => Role::Fixed,
        };
        let result = structured(Cow::Borrowed(view.result()));
        let outcome = first.map_or_else(|| plain_outcome(call), |access| access.outcome);
        vec![Self {
            call,
            operation: with_action.map_or_else(|| call.tool.clone(), Name::from),
            is_statement: false,
            role,
            is_guessed_change: meaning.is_guess() && meaning.op.mutates(),
            outcome,
            args: Values::of("args", &view.args),
            has_paths: matches!(result, Cow::Borrowed(_)),
            result: Values::of("result", if outcome == Outcome::Ok { &result } else { &Value::Null }),
        }]
    }

    fn of_statement(access: &Access<'h>) -> Self {
        let role = match access.effect {
            _ if access.is_observation() => Role::Reads,
            _ if access.is_addition() => Role::Adds,
            Effect::Delete => Role::Fixed,
            _ => Role::Updates,
        };
        let shown = access.shown();
        let no_rows = (shown.is_null() && access.is_ok()).then(|| Value::Array(Vec::new()));
        Self {
            call: access.call,
            operation: access.operation().clone(),
            is_statement: true,
            role,
            is_guessed_change: false,
            outcome: access.outcome,
            args: Values::of("args", &access.arguments()),
            has_paths: false,
            result: Values::of("result", no_rows.as_ref().unwrap_or(&shown)),
        }
    }

    pub(super) fn may_read(&self) -> bool {
        matches!(self.role, Role::Reads | Role::Unknown) || self.is_guessed_change && self.args.0.len() == 1
    }

    pub(super) fn may_write(&self) -> bool {
        self.role != Role::Reads
    }

    /// "Not found" does too.
    pub(super) fn shows_state(&self) -> bool {
        matches!(self.outcome, Outcome::Ok | Outcome::Failed(Failure::NotFound))
            && !self.call.result.cut
            && (self.outcome != Outcome::Ok || !self.call.result.is_absent())
    }

    pub(super) fn is_before(&self, other: &Self) -> bool {
        self.call.during.end <= other.call.during.start && !std::ptr::eq(self.call, other.call)
    }
}
