//! Arguments and results, out of the spellings and wrappers that instrumentations give them.

use serde_json::{Map, Value};

use super::span::name_of;
use super::{Name, lenient};

/// How many times over a payload may be encoded or wrapped.
const MAX_WRAPPERS: usize = 4;

/// The arguments or the result of a call.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Payload {
    /// Null if nothing was recorded.
    pub(crate) value: Value,
    /// The text that `value` was parsed from, if it had several lines: it may be a file, whose layout matters.
    pub(crate) text: Option<Box<str>>,
    /// The recording was cut short, and `value` is what came before the cut.
    pub(crate) cut: bool,
}

impl Payload {
    /// Takes a value as it is, and parses a string that holds an object or a list.
    pub(crate) fn new(value: Value) -> Self {
        let Value::String(text) = value else { return Self { value, ..Self::default() } };
        if is_placeholder(&text) {
            return Self::default();
        }
        match parse_text(&text) {
            Some((value, cut)) => Self { value, cut, text: text.contains('\n').then(|| text.into()) },
            None => Self { cut: is_cut_length(&text), value: Value::String(text), text: None },
        }
    }

    pub(crate) fn is_absent(&self) -> bool {
        self.value.is_null()
    }

    /// The value in the form that reads back as this payload.
    pub(crate) fn as_recorded(&self) -> Value {
        self.text.as_deref().map_or_else(|| self.value.clone(), Value::from)
    }
}

/// Text that stands where a value was withheld. Two of them are not the same value.
pub(crate) fn is_placeholder(text: &str) -> bool {
    const STARTS: [&str; 3] = ["[Scrubbed due to", "[This value has been dropped", "[REDACTED"];
    const WHOLE: [&str; 5] = ["__REDACTED__", "<redacted>", "[redacted]", "REDACTED", "[Filtered]"];
    STARTS.iter().any(|start| text.starts_with(start)) || WHOLE.iter().any(|whole| text.eq_ignore_ascii_case(whole))
}

/// Tempo cuts attributes at 2,048 bytes and leaves no mark. A cut inside a character moves that by up to three.
fn is_cut_length(text: &str) -> bool {
    (2045..=2051).contains(&text.len())
}

/// The object or list in `text`, which may be JSON, JSON in a JSON string, or a Python repr; and whether it was cut.
pub(crate) fn parse_text(text: &str) -> Option<(Value, bool)> {
    let mut text = std::borrow::Cow::Borrowed(text.trim());
    let mut cut = false;
    for _ in 0..MAX_WRAPPERS {
        if !text.starts_with(['{', '[', '"']) {
            return None;
        }
        let (value, incomplete) =
            serde_json::from_str(&text).map(|value| (value, false)).ok().or_else(|| lenient::parse(&text))?;
        cut |= incomplete;
        match value {
            Value::String(inner) => text = inner.into(),
            structure => return Some((structure, cut)),
        }
    }
    None
}

/// A payload, and what its wrappers said of the call.
#[derive(Debug, Default)]
pub(super) struct Unwrapped {
    pub(super) payload: Payload,
    pub(super) call_id: Option<Name>,
    pub(super) failed: bool,
}

impl Unwrapped {
    pub(super) fn arguments(value: Value) -> Self {
        Self::peel(value, Self::inner_arguments)
    }

    pub(super) fn result(value: Value) -> Self {
        Self::peel(value, Self::inner_result)
    }

    fn peel(value: Value, inner: fn(&mut Self, &mut Map<String, Value>) -> Option<Value>) -> Self {
        let mut unwrapped = Self::default();
        let mut payload = Payload::new(value);
        for _ in 0..MAX_WRAPPERS {
            let Some(value) = payload.value.as_object_mut().and_then(|wrapper| inner(&mut unwrapped, wrapper)) else {
                break;
            };
            let cut = payload.cut;
            payload = Payload::new(value);
            payload.cut |= cut;
        }
        Self { payload, ..unwrapped }
    }

    fn inner_arguments(&mut self, wrapper: &mut Map<String, Value>) -> Option<Value> {
        // OpenLLMetry's LangChain instrumentation.
        if wrapper.contains_key("input_str") {
            self.call_id = wrapper.get("kwargs").and_then(|kwargs| name_of(&kwargs["tool_call_id"]));
            return wrapper.swap_remove("inputs").filter(Value::is_object).or_else(|| wrapper.swap_remove("input_str"));
        }
        // LangChain's whole tool call.
        if wrapper.get("type").is_some_and(|kind| kind == "tool_call") && wrapper.contains_key("args") {
            self.call_id = wrapper.get("id").and_then(name_of);
            return wrapper.swap_remove("args");
        }
        // A decorator's view of a Python call.
        if let (Some(Value::Array(positional)), Some(Value::Object(named))) =
            (wrapper.get("args"), wrapper.get("kwargs"))
        {
            let mut arguments = match positional.as_slice() {
                [Value::Object(only)] => only.clone(),
                _ => {
                    positional.iter().enumerate().map(|(place, value)| (format!("arg{place}"), value.clone())).collect()
                }
            };
            arguments.extend(named.clone());
            return Some(arguments.into());
        }
        // Older LangChain, which wrote the arguments as text under `input`.
        let only_input = wrapper.get("input").filter(|_| wrapper.len() == 1)?.as_str()?;
        parse_text(only_input).filter(|(value, _)| value.is_object()).map(|_| only_input.into())
    }

    fn inner_result(&mut self, wrapper: &mut Map<String, Value>) -> Option<Value> {
        let has = |key| wrapper.contains_key(key);
        let is_tool_message = wrapper.get("type").is_some_and(|kind| kind == "tool");
        if has("content") && (has("tool_call_id") || is_tool_message) {
            self.call_id = wrapper.get("tool_call_id").and_then(name_of);
            self.failed = wrapper.get("status").is_some_and(|status| status == "error");
            return wrapper.swap_remove("content");
        }
        let inner = match () {
            () if is_tool_message && has("data") => "data",
            () if has("lc") && has("kwargs") => "kwargs",
            () if has("output") && (has("kwargs") || wrapper["output"].get("lc").is_some()) => "output",
            () => return None,
        };
        wrapper.swap_remove(inner)
    }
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
            assert_eq!(Unwrapped::arguments(recorded.clone()).payload.value, arguments, "{recorded}");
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
            let result = Unwrapped::result(recorded);
            assert_eq!(
                (result.payload.value, result.call_id.as_deref(), result.failed),
                (json!({"n": 1}), Some("c1"), true)
            );
        }
    }

    #[test]
    fn cut_arguments_keep_their_leading_keys() {
        let payload = Payload::new(json!("{\"path\": \"a.txt\", \"content\": \"half a fi"));
        assert_eq!((payload.value, payload.cut), (json!({"path": "a.txt"}), true));
    }

    #[test]
    fn text_that_only_starts_like_json_stays_text() {
        for text in ["[main 5be17c2] Round tax", "\"Hello\", she said", "{a} and {b}"] {
            assert_eq!(Payload::new(json!(text)).value, json!(text));
        }
    }

    #[test]
    fn a_placeholder_is_no_value() {
        assert!(Payload::new(json!("__REDACTED__")).is_absent());
    }
}
