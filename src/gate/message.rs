//! As much of JSON-RPC and MCP as the gate needs. What it does not change stays as its sender wrote it.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::unchecked::Unchecked;

pub(super) const CALL: &str = "tools/call";
pub(super) const LIST: &str = "tools/list";
const CANCELLED: &str = "notifications/cancelled";
/// The generation of the protocol that has no handshake puts this in every request's `_meta`.
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const NOTICE_KEY: &str = "racemark/unchecked";
const OWN_ID_PREFIX: &str = "\"racemark-gate-";
const INVALID_REQUEST: i32 = -32600;

/// An object whose values have not been parsed. Of two equal keys the last counts, as it does for servers.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

fn fields(json: &[u8]) -> Option<Fields<'_>> {
    serde_json::from_slice(json).ok()
}

fn parsed(raw: &RawValue) -> serde_json::Result<Value> {
    serde_json::from_str(raw.get())
}

/// A request's id, as JSON in the one spelling that a server's echo of it has too.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Id(String);

impl Id {
    fn read(raw: &RawValue) -> Option<Self> {
        match parsed(raw).ok()? {
            Value::Number(number) if number.is_f64() => Some(Self(number.as_f64()?.to_string())),
            id => (id.is_number() || id.is_string()).then(|| Self(id.to_string())),
        }
    }

    /// The request that `message` responds to, if it is a response.
    pub fn answered_by(message: &[u8]) -> Option<Self> {
        Self::read(fields(message).filter(|fields| !fields.contains_key("method"))?.get("id")?)
    }

    pub fn is_own(&self) -> bool {
        self.0.starts_with(OWN_ID_PREFIX)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A message from the client.
pub(super) enum Inbound {
    Call(Outgoing, Box<Params>),
    List(Outgoing),
    Cancellation(Id),
    Initialize,
    /// A tool call that cannot be checked, and why.
    Unreadable(Option<Id>, String),
    Other,
}

pub(super) struct Params {
    pub tool: String,
    pub arguments: Value,
    /// The arguments as they were written. A repeat must not round a number.
    pub raw_arguments: Option<Box<RawValue>>,
    pub meta: Value,
    pub task: Option<Value>,
}

impl Inbound {
    pub fn read(bytes: &Bytes) -> Self {
        let Some(message) = fields(bytes) else { return Self::read_irregular(bytes) };
        let id = message.get("id").and_then(|raw| Id::read(raw));
        let params = || fields(message.get("params")?.get().as_bytes());
        let request = |id| Outgoing { id, bytes: bytes.clone(), headers: Vec::new() };
        match (method(&message).as_deref(), id) {
            (Some("initialize"), _) => Self::Initialize,
            (Some(CANCELLED), _) => {
                params().and_then(|params| Id::read(params.get("requestId")?)).map_or(Self::Other, Self::Cancellation)
            }
            (Some(LIST), Some(id)) => Self::List(request(id)),
            (Some(CALL), None) => Self::Unreadable(None, "a tool call needs a string or a number as its id".into()),
            (Some(CALL), Some(id)) => match params().as_ref().and_then(Params::read) {
                Some(Ok(params)) => Self::Call(request(id), params.into()),
                Some(Err(error)) => Self::Unreadable(Some(id), format!("the arguments cannot be read: {error}")),
                None => Self::Unreadable(Some(id), "the tool's name cannot be read".into()),
            },
            _ => Self::Other,
        }
    }

    /// For what is not one JSON object. A laxer parser than ours, such as one that takes `NaN`, may find a call in it.
    fn read_irregular(bytes: &[u8]) -> Self {
        let why = match serde_json::from_slice::<Vec<Fields>>(bytes) {
            Ok(batch) if batch.iter().any(|message| method(message).as_deref() == Some(CALL)) => {
                "tool calls came in a batch; send them one by one"
            }
            Err(_) if memchr::memmem::find(bytes, CALL.as_bytes()).is_some() => "a tool call is not valid JSON",
            _ => return Self::Other,
        };
        Self::Unreadable(None, why.into())
    }
}

fn method(message: &Fields) -> Option<String> {
    serde_json::from_str(message.get("method")?.get()).ok()
}

impl Params {
    /// `None` if they name no tool.
    fn read(params: &Fields) -> Option<serde_json::Result<Self>> {
        let tool = serde_json::from_str(params.get("name")?.get()).ok()?;
        let raw_arguments = params.get("arguments").map(|&raw| raw.to_owned());
        let meta = params.get("_meta").and_then(|raw| parsed(raw).ok()).unwrap_or_default();
        let task = params.get("task").and_then(|raw| parsed(raw).ok());
        let arguments = raw_arguments.as_deref().map_or(Ok(json!({})), parsed);
        Some(arguments.map(|arguments| Self { tool, arguments, raw_arguments, meta, task }))
    }
}

/// A request on its way to the server.
pub(super) struct Outgoing {
    pub id: Id,
    pub bytes: Bytes,
    /// Over HTTP, the headers that mirror what the gate has put in the body.
    pub headers: Vec<(String, String)>,
}

impl Outgoing {
    /// A request of the gate's own, made in the name of the one whose `_meta` this is.
    pub fn own(method: &str, params: Value, arguments: Option<&RawValue>, meta: &Value) -> Self {
        let id = Id(format!("{OWN_ID_PREFIX}{:016x}\"", fastrand::u64(..)));
        let (mut params, mut meta) = (params, meta.as_object().cloned().unwrap_or_default());
        meta.remove("progressToken");
        if !meta.is_empty() {
            params["_meta"] = meta.into();
        }
        let body = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
        let mut request = Self { id, bytes: body.into(), headers: vec![("mcp-method".into(), method.into())] };
        arguments.and_then(|arguments| request.set_argument(&[], arguments));
        request
    }

    /// Returns the arguments as they then stand; `None`, and no change, if something else is in the way.
    pub fn set_argument(&mut self, keys: &[&str], value: &RawValue) -> Option<Value> {
        let message = serde_json::from_slice(&self.bytes).ok()?;
        let message = with_field(Some(message), &[&["params", "arguments"], keys].concat(), value)?;
        self.bytes = Bytes::copy_from_slice(message.get().as_bytes());
        parsed(fields(fields(&self.bytes)?.get("params")?.get().as_bytes())?.get("arguments")?).ok()
    }
}

fn with_field(object: Option<&RawValue>, keys: &[&str], value: &RawValue) -> Option<Box<RawValue>> {
    let Some((&key, rest)) = keys.split_first() else { return Some(value.to_owned()) };
    let object = object.map(RawValue::get).filter(|object| *object != "null");
    let mut fields = object.map_or(Some(Fields::new()), |object| fields(object.as_bytes()))?;
    let inner = with_field(fields.get(key).copied(), rest, value)?;
    fields.insert(key.to_owned(), &inner);
    to_raw_value(&fields).ok()
}

/// What a response says.
pub(super) enum Reply {
    Result(Value),
    Error(String),
    /// The server will not run it until the client gives more input.
    NeedsInput,
    /// The server is running it as the task with this id.
    Task(String),
}

impl Reply {
    pub fn read(bytes: &[u8]) -> Self {
        // What is too deep to parse can still be compared.
        let unparsed = || Some(json!({ "result": fields(bytes)?.get("result")?.get() }));
        let mut response: Value = serde_json::from_slice(bytes).ok().or_else(unparsed).unwrap_or_default();
        let Some(result) = response.get_mut("result").map(Value::take) else {
            let text = response["error"]["message"].as_str().map_or_else(|| String::from_utf8_lossy(bytes), Into::into);
            return Self::Error(if bytes.is_empty() { "no response".into() } else { text.into_owned() });
        };
        let task = if result["resultType"] == "task" { &result } else { &result["task"] };
        if let Some(id) = task["taskId"].as_str().filter(|_| result.get("content").is_none()) {
            return Self::Task(id.to_owned());
        }
        if result["resultType"].as_str().is_some_and(|sort| sort != "complete") {
            return Self::NeedsInput;
        }
        Self::Result(result)
    }
}

/// A failed tool result, which an agent's model gets to read. `meta` is the request's.
pub(super) fn tool_error(id: &Id, meta: &Value, text: &str) -> Bytes {
    let mut result = json!({ "content": [{ "type": "text", "text": text }], "isError": true });
    if meta.get(VERSION_KEY).is_some() {
        result["resultType"] = "complete".into();
    }
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#).into()
}

/// MCP allows no null id, so one that is not known is left out.
pub(super) fn protocol_error(id: Option<&Id>, why: &str) -> Bytes {
    let error = json!({ "code": INVALID_REQUEST, "message": format!("racemark gate: {why}") });
    let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
    format!(r#"{{"jsonrpc":"2.0",{id}"error":{error}}}"#).into()
}

/// Says in a result's `_meta` that its write was not fully checked. `None` if the response has no result.
pub(super) fn with_notice(response: &[u8], why: Unchecked) -> Option<Bytes> {
    fields(response)?.get("result")?;
    let notice = to_raw_value(&json!({ "reason": why.name(), "message": why.explanation() })).ok()?;
    let annotated =
        with_field(Some(serde_json::from_slice(response).ok()?), &["result", "_meta", NOTICE_KEY], &notice)?;
    Some(Bytes::copy_from_slice(annotated.get().as_bytes()))
}

pub(super) fn cancellation(id: &Id) -> Bytes {
    let params = format!(r#"{{"requestId":{id},"reason":"racemark gate stopped waiting"}}"#);
    format!(r#"{{"jsonrpc":"2.0","method":"{CANCELLED}","params":{params}}}"#).into()
}
