//! The wrappers that instrumentations put around arguments and results.

use serde_json::{Map, Value};

use super::parsed::{MAX_WRAPPERS, parse_text};
use super::span::{is_same_tool, name_of};
use super::{Name, ParsedPayload, Payload};

/// A payload, and what its wrappers said of the call.
#[derive(Debug, Default)]
pub(super) struct Unwrapped {
    pub(super) payload: ParsedPayload,
    pub(super) call_id: Option<Name>,
    pub(super) failed: bool,
    /// An outer wrapper said that a tool message is inside, which a cut may leave with nothing to know it by.
    expects_message: bool,
}

/// An object that may be a wrapper.
struct Wrapper<'a> {
    fields: &'a mut Map<String, Value>,
    cut: bool,
}

/// What was inside a wrapper, and whether the wrapper's cut can have reached it.
type Inner = Option<(Value, bool)>;

impl Wrapper<'_> {
    /// Most objects are small and no wrappers, and comparing a few keys is quicker than hashing one.
    fn get(&self, key: &str) -> Option<&Value> {
        self.fields.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    fn is_cut_at(&self, key: &str) -> bool {
        self.cut && self.fields.keys().next_back().is_some_and(|last| last == key)
    }

    fn is_of_type(&self, kind: &str) -> bool {
        self.get("type").is_some_and(|own| own == kind)
    }

    fn take(&mut self, key: &str) -> Inner {
        // A string that holds a structure shows by itself whether it is whole.
        let cut = self.is_cut_at(key) && !self.get(key)?.is_string();
        Some((self.fields.swap_remove(key)?, cut))
    }
}

impl Unwrapped {
    pub(super) fn arguments(recorded: ParsedPayload) -> Self {
        let unwrapped = Self::peel(recorded, Self::inner_arguments);
        Self { payload: unwrapped.payload.without_half_value(), ..unwrapped }
    }

    pub(super) fn result(recorded: ParsedPayload) -> Self {
        Self::peel(recorded, Self::inner_result)
    }

    fn peel(mut payload: ParsedPayload, inner: fn(&mut Self, Wrapper) -> Inner) -> Self {
        let mut unwrapped = Self::default();
        if let Some(part) = tool_part(&mut payload.value) {
            unwrapped.call_id = part.get("id").and_then(name_of);
            let content = ["arguments", "response", "result"].into_iter().find_map(|key| part.swap_remove(key));
            let cut = payload.cut;
            payload = ParsedPayload::new(out_of_block(content.unwrap_or_default()));
            payload.cut |= cut;
        }
        for _ in 0..MAX_WRAPPERS {
            let wrapper = payload.value.as_object_mut().map(|fields| Wrapper { fields, cut: payload.cut });
            let Some((value, cut)) = wrapper.and_then(|wrapper| inner(&mut unwrapped, wrapper)) else { break };
            payload = ParsedPayload::new(value);
            payload.cut |= cut;
        }
        Self { payload, ..unwrapped }
    }

    fn inner_arguments(&mut self, mut wrapper: Wrapper) -> Inner {
        // OpenLLMetry's LangChain instrumentation, which has the arguments twice: as a repr, then as JSON.
        if wrapper.has("input_str") {
            self.call_id = wrapper.get("kwargs").and_then(|kwargs| name_of(&kwargs["tool_call_id"]));
            let has_json = wrapper.get("inputs").is_some_and(Value::is_object) && !wrapper.is_cut_at("inputs");
            return wrapper.take(if has_json { "inputs" } else { "input_str" });
        }
        // LangChain's whole tool call, whose `type` comes last.
        let is_cut_call = wrapper.cut
            && wrapper.has("name")
            && wrapper.fields.keys().all(|key| ["name", "args", "id"].contains(&key.as_str()));
        if wrapper.get("args").is_some_and(|args| wrapper.is_of_type("tool_call") || is_cut_call && args.is_object()) {
            self.call_id = wrapper.get("id").and_then(name_of);
            return wrapper.take("args");
        }
        // A decorator's view of a Python call.
        if let Some(Value::Array(positional)) = wrapper.get("args") {
            let named = wrapper.get("kwargs").and_then(Value::as_object);
            if named.is_some() || wrapper.cut && wrapper.fields.len() == 1 {
                return Some((by_name(positional, named).into(), wrapper.cut));
            }
        }
        // Older LangChain wrote them as text under `input`, and Claude's agent SDK does as an object.
        let is_object = |input: &Value| {
            input.is_object() || input.as_str().and_then(parse_text).is_some_and(|(value, _)| value.is_object())
        };
        (wrapper.fields.len() == 1 && wrapper.get("input").is_some_and(is_object)).then(|| wrapper.take("input"))?
    }

    fn inner_result(&mut self, mut wrapper: Wrapper) -> Inner {
        let expects_message = std::mem::take(&mut self.expects_message);
        if wrapper.has("content") && (expects_message || wrapper.has("tool_call_id") || wrapper.is_of_type("tool")) {
            self.call_id = wrapper.get("tool_call_id").and_then(name_of);
            self.failed = wrapper.get("status").is_some_and(|status| status == "error");
            return wrapper.take("content");
        }
        if wrapper.is_of_type("tool_result") && wrapper.has("tool_use_id") && wrapper.has("content") {
            self.call_id = wrapper.get("tool_use_id").and_then(name_of);
            self.failed = wrapper.get("is_error").is_some_and(|failed| failed == true);
            return wrapper.take("content");
        }
        if wrapper.has("jsonrpc") && wrapper.has("result") {
            return wrapper.take("result");
        }
        if expects_message && wrapper.cut {
            return Some((Value::Null, true));
        }
        let is_serialised_message = || {
            wrapper
                .get("id")
                .and_then(Value::as_array)
                .and_then(|path| path.last())
                .is_none_or(|class| class == "ToolMessage")
        };
        let (inner, holds_message) = match () {
            () if wrapper.is_of_type("tool") && wrapper.has("data") => ("data", true),
            () if wrapper.has("lc") && wrapper.has("kwargs") => ("kwargs", is_serialised_message()),
            () if wrapper.has("kwargs") || wrapper.get("output")?.get("lc").is_some() => ("output", false),
            () => return None,
        };
        self.expects_message = holds_message;
        wrapper.take(inner)
    }
}

/// The call or the response in a list of OpenTelemetry's messages that holds nothing else.
pub(super) fn tool_part(messages: &mut Value) -> Option<&mut Map<String, Value>> {
    let [message] = &mut messages.as_array_mut()?[..] else { return None };
    let [Value::Object(part)] = &mut message.get_mut("parts")?.as_array_mut()?[..] else { return None };
    matches!(part.get("type")?.as_str()?, "tool_call" | "tool_call_response").then_some(part)
}

/// What a message's only block holds. Bedrock's blocks have no `type`, so elsewhere they could be a tool's own list.
pub(super) fn out_of_block(mut content: Value) -> Value {
    if let Some([Value::Object(block)]) = content.as_array_mut().map(Vec::as_mut_slice)
        && block.len() == 1
        && let Some(inner) = ["text", "json"].into_iter().find_map(|key| block.swap_remove(key))
    {
        return inner;
    }
    content
}

/// The arguments in `{name, arguments}` or in a whole MCP request. If that names another tool, it is what `tool` was given.
pub(super) fn out_of_request(recorded: Payload, tool: &str) -> Payload {
    const KEYS: [&str; 8] = ["name", "tool_name", "arguments", "id", "type", "_meta", "meta", "task"];
    let inner = || {
        let whole = recorded.json().contains("\"arguments\"").then(|| recorded.peek())?;
        let request = if whole["method"] == "tools/call" { &whole["params"] } else { &*whole };
        let request = request.as_object().filter(|fields| fields.keys().all(|key| KEYS.contains(&key.as_str())))?;
        let name = request.get("name").or(request.get("tool_name"))?.as_str()?;
        let args = ParsedPayload::arguments(request.get("arguments")?.clone());
        (is_same_tool(name, tool) && args.value.is_object())
            .then(|| Payload::from_parts(&args.value, None, args.cut || recorded.cut))
    };
    inner().unwrap_or(recorded)
}

/// The arguments in Python's `{"args": [], "kwargs": {}}`.
pub(super) fn out_of_python_call(recorded: Payload) -> Payload {
    let inner = || {
        let call = recorded.json().contains("\"kwargs\"").then(|| recorded.peek())?;
        let call = call.as_object().filter(|fields| fields.len() == 2)?;
        let named = by_name(call.get("args")?.as_array()?, Some(call.get("kwargs")?.as_object()?));
        Some(Payload::from_parts(&named.into(), None, recorded.cut))
    };
    inner().unwrap_or(recorded)
}

pub(super) fn by_name(positional: &[Value], named: Option<&Map<String, Value>>) -> Map<String, Value> {
    let mut arguments = match positional {
        [Value::Object(only)] => only.clone(),
        _ => positional.iter().enumerate().map(|(place, value)| (format!("arg{place}"), value.clone())).collect(),
    };
    arguments.extend(named.cloned().unwrap_or_default());
    arguments
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn arguments_come_out_of_every_wrapper() {
        let arguments = json!({"sku": "A", "n": 1});
        for recorded in [
            arguments.clone(),
            json!(arguments.to_string()),
            json!(json!(arguments.to_string()).to_string()),
            json!("{'sku': 'A', 'n': 1}"),
            json!({"input": "{'sku': 'A', 'n': 1}"}),
            json!({"input_str": "{'sku': 'A', 'n': 1}", "tags": []}),
            json!({"input_str": "", "inputs": arguments}),
            json!({"type": "tool_call", "id": "c1", "name": "t", "args": arguments}),
            json!({"args": [], "kwargs": arguments}),
        ] {
            assert_eq!(
                Unwrapped::arguments(ParsedPayload::new(recorded.clone())).payload.value,
                arguments,
                "{recorded}"
            );
        }
    }

    #[test]
    fn a_tool_message_gives_its_content_call_id_and_failure() {
        let message = json!({"content": "{\"n\": 1}", "tool_call_id": "c1", "status": "error"});
        for recorded in [
            message.clone(),
            json!({"type": "tool", "data": message}),
            json!({"output": {"lc": 1, "kwargs": message}, "kwargs": {}}),
        ] {
            let result = Unwrapped::result(ParsedPayload::new(recorded));
            assert_eq!(
                (result.payload.value, result.call_id.as_deref(), result.failed),
                (json!({"n": 1}), Some("c1"), true)
            );
        }
    }

    #[test]
    fn a_cut_inside_any_wrapper_keeps_the_leading_keys() {
        let arguments = json!({"path": "a.json", "content": "{\"half\": \"of a file, and then THE CUT\"}"});
        for recorded in [
            json!(arguments.to_string()),
            json!({"input": arguments.to_string()}),
            json!({"input_str": arguments.to_string(), "inputs": arguments}),
            json!({"name": "write", "args": arguments, "id": "c1", "type": "tool_call"}),
            json!({"args": [arguments], "kwargs": {}}),
            json!({"args": [], "kwargs": arguments}),
        ] {
            let text = recorded.to_string();
            let payload = Unwrapped::arguments(ParsedPayload::new(text.split("THE CUT").next().into())).payload;
            assert_eq!((payload.value, payload.cut), (json!({"path": "a.json"}), true), "{text}");
        }
    }

    #[test]
    fn a_cut_after_the_arguments_leaves_them_whole() {
        let payload = Unwrapped::arguments(ParsedPayload::new(json!(
            r#"{"input_str": "{'n': 1, 'm': 2}", "inputs": {"n": 1, "m"#
        )))
        .payload;
        assert_eq!((payload.value, payload.cut), (json!({"n": 1, "m": 2}), false));
    }

    #[test]
    fn a_cut_tool_message_is_not_taken_for_the_result() {
        let payload =
            Unwrapped::result(ParsedPayload::new(json!(r#"{"type": "tool", "data": {"content": "half a fi"#))).payload;
        assert_eq!((payload.value, payload.cut), (Value::Null, true));
    }
}
