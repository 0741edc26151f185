//! A span as a format found it, and what is kept of it.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::Raw;
use super::text::cut_whole;
use super::{Change, Name, Origin, ParsedPayload, Payload, Time, is_placeholder, pause};

/// A span of any format. It borrows from the document, and most of its attributes are never decoded.
#[derive(Debug, Default)]
pub(super) struct RawSpan<'a> {
    pub(super) trace_id: Name,
    pub(super) id: Name,
    pub(super) parent: Option<Name>,
    pub(super) name: Cow<'a, str>,
    pub(super) start: Option<Time>,
    pub(super) end: Option<Time>,
    /// Set if the span failed; empty if it does not say how.
    pub(super) error: Option<String>,
    pub(super) origin: Arc<Origin>,
    pub(super) attributes: Attributes<'a>,
}

impl<'a> RawSpan<'a> {
    /// Notes which library made the span, where the meaning of an attribute depends on that.
    pub(super) fn set_scope(&mut self, scope: Option<&str>) {
        if self.attributes.get("gen_ai.tool.type").is_some() {
            self.attributes.set("otel.scope.name", scope);
        }
    }

    /// Takes from an event what some instrumentations put there and not on the span. Call it once `error` is set.
    pub(super) fn add_event(&mut self, name: &str, details: Attributes<'a>) {
        match name {
            "exception" => {
                if let Some(kind) = details.text("exception.type").filter(|kind| pause::is_pause(kind)) {
                    self.attributes.set("exception.type", &*kind);
                }
                let text = details.text("exception.message").or_else(|| details.text("exception.type"));
                if let Some((error, text)) = self.error.as_mut().zip(text) {
                    *error = text.into_owned();
                }
            }
            "gen_ai.client.inference.operation.details" => self.attributes.0.extend(details.0),
            "gen_ai.tool.message" | "gen_ai.choice" => {
                self.attributes
                    .0
                    .extend(details.0.into_iter().map(|(key, value)| (format!("{name}.{key}").into(), value)));
            }
            _ => {}
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Attributes<'a>(pub(super) Vec<(Cow<'a, str>, Attribute<'a>)>);

#[derive(Debug, Hash)]
pub(super) enum Attribute<'a> {
    Undecoded(Raw<'a>),
    Decoded(Box<Value>),
}

impl From<Value> for Attribute<'_> {
    fn from(value: Value) -> Self {
        Self::Decoded(Box::new(value))
    }
}

impl Attribute<'_> {
    pub(super) fn value(&self) -> Value {
        match self {
            Self::Undecoded(raw) => raw.value().unwrap_or_default(),
            Self::Decoded(value) => Value::clone(value),
        }
    }

    /// Its value, with a string parsed if it holds a structure.
    pub(super) fn payload(&self) -> ParsedPayload {
        match self {
            Self::Undecoded(raw) if raw.get().starts_with('"') => {
                ParsedPayload::from_text(raw.string().unwrap_or_default())
            }
            _ => ParsedPayload::new(self.value()),
        }
    }

    /// A string as it is, and a number as its digits.
    pub(super) fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Undecoded(raw) => raw.text(),
            Self::Decoded(value) => scalar_text(value),
        }
        .filter(|text| !text.is_empty())
    }
}

impl<'a> Attributes<'a> {
    pub(super) fn get(&self, key: &str) -> Option<&Attribute<'a>> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, attribute)| attribute)
    }

    pub(super) fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.text()
    }

    /// The text under the first of `keys` that has one.
    pub(super) fn name(&self, keys: &[&str]) -> Option<Name> {
        keys.iter().find_map(|key| self.text(key)).map(Name::from)
    }

    /// Adds an attribute, unless it is null.
    pub(super) fn set(&mut self, key: &'a str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.0.push((key.into(), Attribute::from(value)));
        }
    }

    /// Adds an attribute that is decoded only if a convention asks for it.
    pub(super) fn set_raw(&mut self, key: &'a str, value: Option<Raw<'a>>) {
        self.0.extend(value.map(|value| (key.into(), Attribute::Undecoded(value))));
    }

    pub(super) fn into_owned<'b>(self) -> Attributes<'b> {
        let own = |(key, value): (Cow<str>, Attribute)| (key.into_owned().into(), Attribute::from(value.value()));
        Attributes(self.0.into_iter().map(own).collect())
    }

    pub(super) fn origin(&self) -> Origin {
        Origin {
            project_id: None,
            service: self.name(&["service.name"]),
            version: self.name(&["service.version"]),
            host: self.name(&["container.id", "k8s.pod.name", "host.name", "host.id"]),
            cwd: self.name(&["process.working_directory"]),
            environment: self.name(&["deployment.environment.name", "deployment.environment"]),
        }
    }
}

pub(super) fn scalar_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(Cow::Borrowed(text)),
        Value::Number(number) => Some(Cow::Owned(number.to_string())),
        _ => None,
    }
}

/// A non-empty string or a number, as a name.
pub(super) fn name_of(value: &Value) -> Option<Name> {
    scalar_text(value).filter(|text| !text.is_empty()).map(Name::from)
}

/// A framework prefixes the server's name to the tool's.
pub(super) fn is_same_tool(one: &str, other: &str) -> bool {
    let ends_with = |long: &str, short: &str| {
        long.strip_suffix(short).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(['_', '.', '/', ':', '-']))
    };
    ends_with(one, other) || ends_with(other, one)
}

/// What is kept of a span. The built-in trace store holds it as JSON, so a new field in it needs a default.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Span {
    pub(super) trace_id: Name,
    /// Absent for a logged call that was given none.
    pub(super) id: Option<Name>,
    pub(super) parent: Option<Name>,
    pub(super) start: Option<Time>,
    pub(super) end: Option<Time>,
    pub(super) session: Option<Name>,
    /// The person whom the agent served.
    pub(super) user: Option<Name>,
    pub(super) agent: Option<Name>,
    pub(super) origin: Arc<Origin>,
    pub(super) role: Role,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) enum Role {
    Tool(Box<Execution>),
    Model(Box<ModelOutput>),
    Agent,
    /// A database's client ran this SQL, or an HTTP client sent this method and URL.
    Client(Name),
    Other,
}

/// What a tool span says of its call.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct Execution {
    pub(super) tool: Name,
    pub(super) call_id: Option<Name>,
    #[serde(skip)]
    pub(super) plan: Option<Name>,
    pub(super) args: Payload,
    pub(super) result: Payload,
    pub(super) error: Option<Name>,
    pub(super) never_ended: bool,
    pub(super) attributes: Option<Box<Payload>>,
    /// Set for a call from a log or a transcript, whose order means something. The order of spans does not.
    #[serde(skip)]
    pub(super) logged: Option<Logged>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Logged {
    pub(super) turn: Option<Name>,
    pub(super) span_id: Option<Name>,
    /// Its place among the calls of a transcript, by which a second copy of that is known.
    pub(super) place: Option<u32>,
    pub(super) change: Option<Box<Change>>,
    pub(super) phase: Option<Phase>,
    pub(super) other_ids: Box<[OtherId]>,
    /// Its environment is from a field named `env`, which may as well hold a runtime, a sandbox or a host.
    pub(super) has_short_env: bool,
}

/// Which moment of its call a line says that it is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Start,
    End,
}

/// A field, such as `run_id`, that is not read and may be what tells a log's actors apart.
#[derive(Clone, Debug)]
pub(super) struct OtherId {
    pub(super) field: Name,
    pub(super) value: Name,
}

/// A model's answer.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct ModelOutput {
    /// The calls that it asked for, in order.
    pub(super) requests: Vec<Request>,
    /// The recording was cut short, so it may have asked for more.
    pub(super) cut: bool,
    /// Never stored, since redaction cannot find what is private in prose.
    #[serde(skip)]
    pub(super) words: Option<Name>,
}

/// What a model said in several pieces, of which frameworks often record one twice.
pub(super) fn plan(pieces: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Name> {
    const MAX_PLAN_CHARS: usize = 2000;
    let mut plan = String::new();
    for piece in pieces {
        let piece = piece.as_ref().trim();
        if plan.len() < MAX_PLAN_CHARS && !is_placeholder(piece) && !plan.contains(piece) {
            plan.extend([" ", piece]);
        }
    }
    Some(cut_whole(plan.trim_start(), MAX_PLAN_CHARS)).filter(|plan| !plan.is_empty()).map(Name::from)
}

/// A call that a model asked for.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Request {
    pub(super) id: Option<Name>,
    pub(super) tool: Name,
    pub(super) args: Payload,
}

impl Span {
    pub(super) fn execution(&self) -> Option<&Execution> {
        match &self.role {
            Role::Tool(execution) => Some(execution),
            _ => None,
        }
    }

    pub(super) fn take_execution(&mut self) -> Option<Box<Execution>> {
        self.execution()?;
        match std::mem::replace(&mut self.role, Role::Other) {
            Role::Tool(execution) => Some(execution),
            _ => None,
        }
    }

    pub(super) fn is_outside_change(&self) -> bool {
        self.execution().and_then(|call| call.logged.as_ref()).is_some_and(|logged| logged.change.is_some())
    }

    pub(super) fn is_logged(&self) -> bool {
        self.execution().is_some_and(|execution| execution.logged.is_some())
    }
}
