//! What a span was, by the conventions of each instrumentation.
//!
//! One span can carry the keys of several, so each field is looked up by itself, in the order of `CONVENTIONS`.

mod genai;
mod langfuse;
mod messages;
mod openinference;
mod traceloop;
mod vercel;

use std::hash::BuildHasher;

use foldhash::HashSet;
use serde_json::{Map, Value};

pub(super) use self::genai::keys;
pub(super) use self::messages::{definitions_in, requests_in};
use super::payload::Unwrapped;
use super::span::{Attribute, Attributes, Execution, RawSpan, Request, Role, Span};
use super::{Name, Payload, Recording};

const CONVENTIONS: [&Convention; 5] = [
    &genai::CONVENTION,
    &openinference::CONVENTION,
    &vercel::CONVENTION,
    &traceloop::CONVENTION,
    &langfuse::CONVENTION,
];

/// Longer attributes are payloads and prompts, which a manifest has no need to address.
const MAX_KEPT_ATTRIBUTE_BYTES: usize = 256;

type Keys = &'static [&'static str];

/// Where one instrumentation puts the parts of a call.
struct Convention {
    kind: fn(&RawSpan) -> Option<Kind>,
    tool: Keys,
    call_id: Keys,
    args: Keys,
    result: Keys,
    session: Keys,
    agent: Keys,
    /// On a model's span: its output, in which the calls that it asked for are searched.
    output: Keys,
    /// Those calls, where they are spread over numbered keys.
    numbered_requests: Option<NumberedRequests>,
    /// Whether a key holds tool definitions.
    defines_tools: fn(&str) -> bool,
}

/// Keys such as `{prefix}0.tool_calls.1{name}`.
struct NumberedRequests {
    prefix: &'static str,
    id: &'static str,
    name: &'static str,
    args: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// It looks like a call but none ran: a pending copy, a deferral, a log line.
    NotRun,
    Tool,
    Model,
    Agent,
}

/// Collects the spans of one document.
#[derive(Default)]
pub(super) struct Collector {
    pub(super) recording: Recording,
    /// Every model span repeats the tool definitions, and parsing them once is enough.
    seen_definitions: HashSet<u64>,
}

impl Collector {
    pub(super) fn add(&mut self, raw: RawSpan) {
        let attributes = &raw.attributes;
        let kind = CONVENTIONS.iter().filter_map(|convention| (convention.kind)(&raw)).min();
        let mut agent = first_name(attributes, |convention| convention.agent);
        let role = match kind {
            Some(Kind::Tool) if raw.start.is_none() => {
                return self.skip(format!("tool span {} has no start time", raw.id));
            }
            Some(Kind::Tool) => Role::Tool(Box::new(execution(&raw))),
            Some(Kind::Model) => Role::Model(requests(attributes)),
            Some(Kind::Agent) => {
                agent = agent.or_else(|| Some(raw.name.as_ref().into()));
                Role::Agent
            }
            Some(Kind::NotRun) | None => Role::Other,
        };
        if matches!(role, Role::Model(_) | Role::Agent) {
            self.learn_definitions(attributes);
        }
        let session = first_name(attributes, |convention| convention.session);
        let RawSpan { trace_id, id, parent, start, end, origin, .. } = raw;
        self.recording.spans.push(Span { trace_id, id: Some(id), parent, start, end, session, agent, origin, role });
    }

    /// Notes a span that cannot be read.
    pub(super) fn skip(&mut self, reason: String) {
        self.recording.unreadable.push(reason);
    }

    fn learn_definitions(&mut self, attributes: &Attributes) {
        for (key, attribute) in &attributes.0 {
            if !CONVENTIONS.iter().any(|convention| (convention.defines_tools)(key)) {
                continue;
            }
            let hash = match attribute {
                Attribute::Undecoded(raw) => self.seen_definitions.hasher().hash_one(raw.get()),
                Attribute::Decoded(value) => self.seen_definitions.hasher().hash_one(value),
            };
            if self.seen_definitions.insert(hash) {
                for (tool, definition) in definitions_in(attribute.value()) {
                    self.recording.define(tool, definition);
                }
            }
        }
    }
}

fn all_keys(field: fn(&Convention) -> Keys) -> impl Iterator<Item = &'static str> {
    CONVENTIONS.into_iter().flat_map(field).copied()
}

fn first_name(attributes: &Attributes, field: fn(&Convention) -> Keys) -> Option<Name> {
    all_keys(field).find_map(|key| attributes.text(key)).filter(|name| !super::is_placeholder(name)).map(Name::from)
}

fn first_payload(attributes: &Attributes, field: fn(&Convention) -> Keys, unwrap: fn(Value) -> Unwrapped) -> Unwrapped {
    let mut found = all_keys(field).filter_map(|key| attributes.get(key)).map(|attribute| unwrap(attribute.value()));
    found.find(|unwrapped| !unwrapped.payload.is_absent()).unwrap_or_default()
}

fn execution(raw: &RawSpan) -> Execution {
    let attributes = &raw.attributes;
    let args = first_payload(attributes, |convention| convention.args, Unwrapped::arguments);
    let result = first_payload(attributes, |convention| convention.result, Unwrapped::result);
    let error = raw.error.clone().or_else(|| attributes.text("error.type").map(String::from));
    Execution {
        tool: first_name(attributes, |convention| convention.tool)
            .unwrap_or_else(|| tool_in_span_name(&raw.name).into()),
        call_id: first_name(attributes, |convention| convention.call_id).or(args.call_id).or(result.call_id),
        args: args.payload,
        result: result.payload,
        error: error.or(result.failed.then(String::new)),
        never_ended: raw.end.is_none(),
        attributes: short_attributes(attributes),
        logged: None,
    }
}

fn tool_in_span_name(name: &str) -> &str {
    let prefixes = ["execute_tool ", "tools/call ", "MCP Client Tool Call: "];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).or(name.strip_suffix(".tool")).unwrap_or(name)
}

/// The attributes that no convention reads, for a manifest's `attributes.*` paths.
fn short_attributes(attributes: &Attributes) -> Option<Box<Value>> {
    let is_payload = |key: &str| all_keys(|c| c.args).chain(all_keys(|c| c.result)).any(|payload| payload == key);
    let is_short = |attribute: &Attribute| match attribute {
        Attribute::Undecoded(raw) => raw.get().len() <= MAX_KEPT_ATTRIBUTE_BYTES,
        Attribute::Decoded(Value::String(text)) => text.len() <= MAX_KEPT_ATTRIBUTE_BYTES,
        Attribute::Decoded(value) => value.is_number() || value.is_boolean(),
    };
    let kept = attributes.0.iter().filter(|(key, attribute)| is_short(attribute) && !is_payload(key));
    let kept: Map<String, Value> = kept.map(|(key, attribute)| (key.to_string(), attribute.value())).collect();
    (!kept.is_empty()).then(|| Box::new(kept.into()))
}

fn requests(attributes: &Attributes) -> Vec<Request> {
    let numbered = CONVENTIONS.iter().filter_map(|convention| convention.numbered_requests.as_ref());
    let outputs = all_keys(|convention| convention.output).filter_map(|key| attributes.get(key));
    numbered
        .map(|keys| keys.read(attributes))
        .chain(outputs.map(|output| requests_in(&Payload::new(output.value()).value)))
        .find(|requests| !requests.is_empty())
        .unwrap_or_default()
}

impl NumberedRequests {
    fn read(&self, attributes: &Attributes) -> Vec<Request> {
        let own: foldhash::HashMap<&str, &Attribute> =
            attributes.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(self.prefix)?, value))).collect();
        let mut stems: Vec<&str> = own.keys().filter_map(|key| key.strip_suffix(self.name)).collect();
        stems.retain(|stem| stem.contains(".tool_calls."));
        // Shorter first, so that call 10 follows call 9.
        stems.sort_by_key(|stem| (stem.len(), *stem));
        let request = |stem: &str| {
            let part = |suffix: &str| own.get(format!("{stem}{suffix}").as_str());
            Some(Request {
                id: part(self.id).and_then(|id| id.text()).map(Name::from),
                tool: part(self.name)?.text()?.into(),
                args: part(self.args).map(|args| Payload::new(args.value())).unwrap_or_default(),
            })
        };
        stems.into_iter().filter_map(request).collect()
    }
}
