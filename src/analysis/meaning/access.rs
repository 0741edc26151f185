//! What one call did to one resource.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::Value;

use super::view::{CallView, mcp_content};
use super::{CanonicalValue, Certainty, Failure, Fields, Outcome, Patch, Resource, System, ToolRule};
use crate::analysis::trace::{Name, ToolCall};
use rust_decimal::Decimal;

#[derive(Clone, Debug)]
pub(crate) struct Access<'h> {
    pub(crate) call: &'h ToolCall,
    /// The call's place in the history.
    pub(crate) index: usize,
    pub(crate) rule: Arc<ToolRule>,
    pub(crate) resource: Resource,
    pub(crate) effect: Effect,
    pub(crate) outcome: Outcome,
    pub(crate) assurance: Assurance,
    /// The value read, written or selected.
    pub(crate) value: Option<CanonicalValue>,
    pub(crate) fields: Fields,
    /// The version returned by a read, or presented by a write. Few have one, hence the box.
    pub(crate) version: Option<Box<CanonicalValue>>,
    pub(crate) idempotency_key: Option<Box<CanonicalValue>>,
    /// Of a statement or a request: its keys, conditions and values, as a JSON object.
    pub(super) request: Option<Name>,
    /// It is part of a transaction that a later call ends, so others do not see it yet.
    pub(crate) is_uncommitted: bool,
    /// Its call names other resources of this kind too, and its result has a member for each.
    pub(super) is_in_batch: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// `partial`: a range, a page or a truncated result.
    Read {
        partial: bool,
    },
    List {
        partial: bool,
    },
    /// `appends`: it adds to a collection, instead of making the resource itself.
    Create {
        appends: bool,
    },
    Send,
    /// Writes a whole value. `overwrote`: its result says that there was one before.
    Replace {
        overwrote: bool,
    },
    Delete,
    /// Changes whatever is there now.
    Patch(Box<Patch>),
    Delta(Option<Decimal>),
    /// Sets shared state, such as the open tab.
    Select,
    /// Relies on shared state. `pops`: it also takes the selection away, as from a stack.
    Use {
        pops: bool,
    },
}

/// How far a write that reported no failure says that it took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assurance {
    /// It ran under a condition that may not have held, or may have been rolled back.
    Doubtful,
    Implied,
    /// It counted the rows that it changed, or has a status of success.
    Stated,
}

/// Which writes a read or a list can be the basis of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
pub(crate) enum Informs {
    #[default]
    #[serde(rename = "all")]
    AnyWrite,
    /// A folder's listing says nothing of a file's content.
    #[serde(rename = "none")]
    NoWrite,
    /// `git status` informs git commands only. On a write, this marks it as one.
    #[serde(rename = "git")]
    Git,
}

impl<'h> Access<'h> {
    /// With no value, and the whole resource for its fields.
    pub(super) fn new(
        (call, index): (&'h ToolCall, usize),
        rule: Arc<ToolRule>,
        resource: Resource,
        effect: Effect,
        outcome: Outcome,
    ) -> Self {
        let (value, version, idempotency_key, request, fields) = (None, None, None, None, Fields::default());
        Self {
            call,
            index,
            rule,
            resource,
            effect,
            outcome,
            value,
            fields,
            version,
            idempotency_key,
            request,
            is_uncommitted: false,
            is_in_batch: false,
            assurance: Assurance::Implied,
        }
    }

    /// The same access, by another copy of its call.
    pub(crate) fn by(self, call: &ToolCall, index: usize) -> Access<'_> {
        let Self {
            rule,
            resource,
            effect,
            outcome,
            value,
            fields,
            version,
            idempotency_key,
            request,
            is_uncommitted,
            is_in_batch,
            assurance,
            ..
        } = self;
        Access {
            call,
            index,
            rule,
            resource,
            effect,
            outcome,
            value,
            fields,
            version,
            idempotency_key,
            request,
            is_uncommitted,
            is_in_batch,
            assurance,
        }
    }

    /// The same access by a blank call, so that it can outlive its own.
    pub(crate) fn detached(self) -> Access<'static> {
        static BLANK: LazyLock<ToolCall> = LazyLock::new(ToolCall::default);
        self.by(&BLANK, 0)
    }

    /// The version in the form that the tool gave it: `"7"` and `7` are one datum, but not one argument.
    pub(crate) fn version_as_given(&self) -> Option<Value> {
        let path = self.rule.version.as_ref().filter(|_| self.version.is_some())?;
        CallView::new(self.call).all(path).pop().map(Cow::into_owned)
    }

    /// It is the sort of call that changes its resource, whether or not it did.
    pub(crate) fn is_mutation(&self) -> bool {
        !self.is_observation() && !matches!(self.effect, Effect::Select | Effect::Use { .. })
    }

    pub(crate) fn is_observation(&self) -> bool {
        matches!(self.effect, Effect::Read { .. } | Effect::List { .. })
    }

    pub(crate) fn is_read(&self) -> bool {
        matches!(self.effect, Effect::Read { .. })
    }

    /// It writes a whole value that its agent chose. A delete does too.
    pub(crate) fn is_replace(&self) -> bool {
        matches!(self.effect, Effect::Replace { .. } | Effect::Delete)
    }

    pub(crate) fn is_ok(&self) -> bool {
        self.outcome == Outcome::Ok
    }

    pub(crate) fn was_refused(&self) -> bool {
        self.outcome == Outcome::Refused
    }

    /// It changed its resource, or may have.
    pub(crate) fn took_effect(&self) -> bool {
        self.is_mutation() && matches!(self.outcome, Outcome::Ok | Outcome::Unknown)
    }

    /// It told its actor how things stand. "Not found" does that too.
    pub(crate) fn saw_state(&self) -> bool {
        self.is_observation() && matches!(self.outcome, Outcome::Ok | Outcome::Failed(Failure::NotFound))
    }

    pub(crate) fn is_outside_change(&self) -> bool {
        self.call.change.is_some()
    }

    /// Whether it is known where its resource is. A local one needs a host for that, and a shell's variable may be anything.
    pub(crate) fn is_placed(&self) -> bool {
        let has_a_variable = self.rule.certainty == Certainty::Parsed && self.resource.name.contains('$');
        !has_a_variable && (self.resource.system != System::Host || self.call.origin.host.is_some())
    }

    /// Whether every session is known to reach the same one. A URL or a guessed name may stand for each user's own.
    pub(crate) fn is_known_shared(&self) -> bool {
        let is_request = self.is_statement() && !self.rule.atomic;
        self.rule.shared || !self.rule.is_inferred() && !is_request && self.is_placed()
    }

    /// The field that `value` belongs to.
    pub(crate) fn field(&self) -> Option<&str> {
        match &self.fields {
            Fields::Whole(name) => name.as_deref(),
            Fields::One(name) => Some(name),
            Fields::Several(_) => None,
        }
    }

    /// Its tool, or the sort of statement or request that it is.
    pub(crate) fn operation(&self) -> &Name {
        self.rule.operation.as_ref().unwrap_or(&self.call.tool)
    }

    /// It was read from a statement or a request.
    pub(crate) fn is_statement(&self) -> bool {
        self.rule.operation.is_some()
    }

    /// The call's arguments, or what stands for them in its statement.
    pub(crate) fn arguments(&self) -> Cow<'h, Value> {
        match &self.request {
            Some(json) => Cow::Owned(serde_json::from_str(json).unwrap_or_default()),
            None => self.call.args.peek(),
        }
    }

    /// The values for which it may take effect only once; `None` if there is no such limit.
    pub(crate) fn once_per(&self) -> Option<Vec<CanonicalValue>> {
        let view = (!self.rule.once_per.is_empty()).then(|| CallView::new(self.call).with_args(self.arguments()))?;
        self.rule.once_per.iter().map(|path| view.canonical(path)).collect()
    }

    /// It reported success, as against raising nothing.
    pub(crate) fn is_acknowledged(&self) -> bool {
        let has_answered = !self.call.result.is_absent() || self.call.result.cut || self.is_outside_change();
        self.is_ok() && has_answered && self.assurance != Assurance::Doubtful
    }

    /// It adds to a collection, or has an effect outside.
    pub(crate) fn is_addition(&self) -> bool {
        matches!(self.effect, Effect::Create { .. } | Effect::Send)
    }

    pub(crate) fn number(&self) -> Option<Decimal> {
        self.value.as_ref()?.number()
    }

    /// What the tool returned, without any MCP envelope.
    pub(crate) fn result(&self) -> Cow<'h, Value> {
        let recorded = self.call.result.value();
        mcp_content(recorded).unwrap_or(Cow::Borrowed(recorded))
    }

    /// The text in which to look for a patch: the value read, or the whole result if the rule names no value.
    pub(crate) fn content(&self) -> Option<String> {
        let structure = match &self.value {
            Some(CanonicalValue::Json(json)) => Cow::Owned(serde_json::from_str(json).ok()?),
            Some(value) => return Some(value.to_string()),
            None if !self.rule.value.is_empty() || self.call.result.is_absent() => return None,
            None => self.result(),
        };
        // Both spellings: an edit may put in the text of a string, or keys and punctuation.
        let mut text = self.call.result.original().map_or_else(|| structure.to_string(), str::to_owned);
        text.extend(leaves(&structure).filter_map(Value::as_str).flat_map(|leaf| ["\n", leaf]));
        Some(text)
    }
}

/// Every string, number, flag and null in a value.
pub(crate) fn leaves(value: &Value) -> impl Iterator<Item = &Value> {
    descendants(value).filter(|value| !value.is_array() && !value.is_object())
}

/// A value and everything in it.
pub(crate) fn descendants(value: &Value) -> impl Iterator<Item = &Value> {
    let mut pending = vec![value];
    std::iter::from_fn(move || {
        let value = pending.pop()?;
        pending.extend(value.as_array().into_iter().flatten().rev());
        pending.extend(value.as_object().into_iter().flat_map(|fields| fields.values().rev()));
        Some(value)
    })
}
