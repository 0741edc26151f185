//! What a span was, by the conventions of each instrumentation.
//!
//! One span can carry the keys of several, so each field is looked up by itself, in the order of `CONVENTIONS`.

mod collector;
mod genai;
mod langfuse;
mod langsmith;
mod messages;
mod mlflow;
mod numbered;
mod openinference;
pub(crate) mod search_keys;
mod traceloop;
mod vercel;

use serde_json::Value;

pub(super) use self::collector::Collector;
pub(super) use self::genai::keys;
use self::numbered::NumberedRequests;
use super::json::Raw;
use super::span::{Attribute, Attributes, Execution, ModelOutput, RawSpan, plan, scalar_text};
use super::wrappers::{Unwrapped, out_of_block, out_of_request, tool_part};
use super::{Name, ParsedPayload, Payload, is_placeholder, pause};

const CONVENTIONS: [&Convention; 7] = [
    &genai::CONVENTION,
    &openinference::CONVENTION,
    &vercel::CONVENTION,
    &traceloop::CONVENTION,
    &langfuse::CONVENTION,
    &langsmith::CONVENTION,
    &mlflow::CONVENTION,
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
    user: Keys,
    agent: Keys,
    /// On a model's span: its output, in which the calls that it asked for are searched.
    output: Keys,
    /// Those calls, where they are spread over numbered keys.
    numbered_requests: Option<NumberedRequests>,
    /// Whether a key holds what the model said, outside `output`.
    holds_words: fn(&str) -> bool,
    /// Whether a key holds tool definitions.
    defines_tools: fn(&str) -> bool,
    /// On a tool's span: what the tool does.
    description: Keys,
    /// A failure that the span's status may not show; empty if there is no text.
    error: fn(&Attributes) -> Option<Name>,
}

impl Convention {
    const NONE: Self = Self {
        kind: |_| None,
        tool: &[],
        call_id: &[],
        args: &[],
        result: &[],
        session: &[],
        user: &[],
        agent: &[],
        output: &[],
        numbered_requests: None,
        holds_words: |_| false,
        defines_tools: |_| false,
        description: &[],
        error: |_| None,
    };
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// It looks like a call but none ran: a pending copy, a deferral, a log line.
    NotRun,
    Tool,
    Model,
    Agent,
}

impl Kind {
    fn of(span: &RawSpan) -> Option<Self> {
        CONVENTIONS.iter().filter_map(|convention| (convention.kind)(span)).min()
    }

    /// By a vendor's word for it.
    fn named(word: &str) -> Option<Self> {
        keys::operation(word).map(|operation| match operation {
            "execute_tool" => Self::Tool,
            "chat" => Self::Model,
            _ => Self::Agent,
        })
    }
}

/// Whether an object under this key is one value, and not a level of dotted keys.
pub(super) fn is_structured(key: &str) -> bool {
    // Some conventions have a value here, and others further keys below.
    let is_level = matches!(key, "gen_ai.output" | "gen_ai.completion");
    !is_level && (is_payload(key) || all_keys(|convention| convention.output).any(|output| output == key))
        || matches!(key, "tool.parameters" | "model_request_parameters")
        || key.ends_with(".json_schema")
}

fn is_payload(key: &str) -> bool {
    CONVENTIONS.iter().any(|convention| convention.args.contains(&key) || convention.result.contains(&key))
}

fn all_keys(field: fn(&Convention) -> Keys) -> impl Iterator<Item = &'static str> {
    CONVENTIONS.into_iter().flat_map(field).copied()
}

fn first_name(attributes: &Attributes, field: fn(&Convention) -> Keys) -> Option<Name> {
    all_keys(field).filter_map(|key| attributes.text(key)).find(|name| !is_placeholder(name)).map(Name::from)
}

fn first_payload(
    attributes: &Attributes,
    field: fn(&Convention) -> Keys,
    messages_key: &str,
    unwrap: fn(ParsedPayload) -> Unwrapped,
) -> Unwrapped {
    let own = all_keys(field).filter_map(|key| {
        let payload = attributes.get(key)?.payload();
        let is_whole_message = key == keys::EVENT_RESULT && !payload.cut && payload.value.is_array();
        Some(if is_whole_message { ParsedPayload::new(out_of_block(payload.value)) } else { payload })
    });
    let in_messages = std::iter::once(messages_key).filter_map(|key| {
        let mut messages = attributes.get(key)?.payload();
        tool_part(&mut messages.value).is_some().then_some(messages)
    });
    let mut found = own.chain(in_messages).map(unwrap);
    // A cut can leave nothing of a value, which is not the same as none being recorded.
    found.find(|unwrapped| !unwrapped.payload.is_absent() || unwrapped.payload.cut).unwrap_or_default()
}

fn execution(raw: &RawSpan) -> Execution {
    let attributes = &raw.attributes;
    let args = first_payload(attributes, |convention| convention.args, keys::INPUT, Unwrapped::arguments);
    let result = first_payload(attributes, |convention| convention.result, keys::OUTPUT, Unwrapped::result);
    let error = raw.error.clone().filter(|text| !text.is_empty()).or_else(|| {
        CONVENTIONS.iter().find_map(|convention| (convention.error)(attributes)).map(|text| text.to_string())
    });
    let error = error.map(Name::from).or((raw.error.is_some() || result.failed).then(Name::new));
    // Some tracers leave the status of a pause unset.
    let is_paused = (error.is_some() || result.payload.is_absent())
        && attributes.name(&["exception.type", "error.type"]).is_some_and(|kind| pause::is_pause(&kind));
    let tool =
        first_name(attributes, |convention| convention.tool).unwrap_or_else(|| tool_in_span_name(&raw.name).into());
    Execution {
        call_id: first_name(attributes, |convention| convention.call_id).or(args.call_id).or(result.call_id),
        args: out_of_request(args.payload.into(), &tool),
        tool,
        result: result.payload.into(),
        error: if is_paused { Some(pause::NOTICE) } else { error },
        never_ended: raw.end.is_none(),
        attributes: short_attributes(attributes),
        plan: None,
        logged: None,
    }
}

fn tool_in_span_name(name: &str) -> &str {
    let prefixes =
        ["execute_tool ", "tools/call ", "running tool: ", "MCP Client Tool Call: ", "claude_agent_sdk.tool."];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).or(name.strip_suffix(".tool")).unwrap_or(name)
}

/// The attributes beside the payloads, for a manifest's `attributes.*` paths.
fn short_attributes(attributes: &Attributes) -> Option<Box<Payload>> {
    let is_short = |attribute: &Attribute| match attribute {
        Attribute::Undecoded(raw) => raw.get().len() <= MAX_KEPT_ATTRIBUTE_BYTES,
        Attribute::Decoded(value) => {
            scalar_text(value).map_or(value.is_boolean(), |text| text.len() <= MAX_KEPT_ATTRIBUTE_BYTES)
        }
    };
    let mut json = String::with_capacity(MAX_KEPT_ATTRIBUTE_BYTES);
    for (key, attribute) in attributes.0.iter().filter(|(key, attribute)| is_short(attribute) && !is_payload(key)) {
        json.push(if json.is_empty() { '{' } else { ',' });
        match key.bytes().fold(true, |plain, byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\')) {
            true => json.extend(["\"", key, "\":"]),
            false => json.extend([&Value::from(&**key).to_string(), ":"]),
        }
        match attribute {
            Attribute::Undecoded(raw) => json.push_str(raw.get()),
            Attribute::Decoded(value) => json.push_str(&value.to_string()),
        }
    }
    Some(Box::new(Payload::from_json(Raw::new(&(json + "}"))?)))
}

fn answer(attributes: &Attributes) -> ModelOutput {
    let numbered = CONVENTIONS.iter().filter_map(|convention| convention.numbered_requests.as_ref());
    let outputs = all_keys(|convention| convention.output).filter_map(|key| attributes.get(key));
    let mut words = None;
    let answer = (numbered.map(|keys| ModelOutput { requests: keys.read(attributes), ..ModelOutput::default() }))
        .chain(outputs.map(|output| messages::answer_in(output.payload())))
        .inspect(|answer| words = words.take().or_else(|| answer.words.clone()))
        .find(|answer| !answer.requests.is_empty())
        .unwrap_or_default();
    let spoken =
        attributes.0.iter().filter(|(key, _)| CONVENTIONS.iter().any(|convention| (convention.holds_words)(key)));
    ModelOutput { words: words.or_else(|| plan(spoken.filter_map(|(_, words)| words.text()))), ..answer }
}
