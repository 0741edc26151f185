//! OpenAI, the servers that imitate it, and Anthropic, serving a model that reads its prompt and behaves as it is told to.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};
use wiremock::Request;

use super::{Answer, TOKEN, Vendor, header, items, parameter, text};

/// The name that the doubles serve.
pub(crate) const MODEL: &str = "test-model";
/// What a faithful answer recommends, to tell the model's words from the detector's.
pub(crate) const RECOMMENDATION: &str = "Let the warehouse refuse any count that is based on an old look.";

/// Among a double's settings, so that a test of another prompt gets only its own requests.
pub(crate) const ONLY_EXPLAINS: &str = "detect = false\n";

/// What a model does with one prompt.
#[derive(Clone)]
pub(crate) enum Conduct {
    /// Explains each finding from the evidence.
    Faithful,
    /// Gives a faithful answer, changed by this.
    Edits(fn(&mut Value)),
    /// Writes this, whatever was asked.
    Says(&'static str),
    Refuses,
    /// Runs out of tokens halfway.
    CutOff,
    Hangs,
}

/// One conduct for each request in turn. The last repeats, and none means faithful.
#[derive(Default)]
struct Conducts(VecDeque<Conduct>);

impl Conducts {
    fn next(&mut self) -> Conduct {
        let next = if self.0.len() > 1 { self.0.pop_front() } else { self.0.front().cloned() };
        next.unwrap_or(Conduct::Faithful)
    }
}

impl Conduct {
    fn text(&self, prompt: &str) -> String {
        let mut answer = faithful_answer(prompt);
        match self {
            Self::Edits(edit) => edit(&mut answer),
            Self::Says(words) => return (*words).into(),
            Self::CutOff => return answer.to_string().chars().take(40).collect(),
            Self::Faithful | Self::Refuses | Self::Hangs => {}
        }
        answer.to_string()
    }
}

/// The JSON inside the prompt's fence.
pub(crate) fn evidence(prompt: &str) -> Value {
    let fenced = prompt.split_once("<evidence>").and_then(|(_, rest)| rest.split_once("</evidence>"));
    fenced.and_then(|(json, _)| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// The user's message in a request to either vendor.
pub(crate) fn prompt(request: &Request) -> String {
    let body: Value = request.body_json().unwrap_or_default();
    items(&body["messages"])
        .filter(|message| message["role"] == "user")
        .map(|message| text(&message["content"]))
        .collect()
}

/// A cluster for each tool at fault, under the id that it is told to keep, if it is told one.
fn faithful_summary(evidence: &Value) -> Value {
    let mut clusters = BTreeMap::<String, Vec<&Value>>::new();
    for session in items(&evidence["sessions"]) {
        let anomaly = &session["anomalies"][0];
        let own = format!("{}_{}", text(&anomaly["kind"]), text(&anomaly["tool"]));
        clusters.entry(session["cluster"].as_str().map_or(own, String::from)).or_default().push(&session["trace_id"]);
    }
    let cluster = |(id, traces): (String, Vec<_>)| {
        json!({
            "pattern_cluster_id": id, "cluster_name": id.replace('_', " "), "description": "It went wrong.",
            "frequency": traces.len(), "related_trace_ids": traces,
            "severity_justification": "A task may have failed.", "severity": "MEDIUM", "severity_score": 0.5,
        })
    };
    let mut answer = json!({ "executive_summary": "Some tasks failed.", "overall_assessment": "Mend the tools.", "confidence": 0.9 });
    if !clusters.is_empty() {
        answer["anomaly_clusters"] = clusters.into_iter().map(cluster).collect();
    }
    answer
}

fn faithful_answer(prompt: &str) -> Value {
    if evidence(prompt).get("policy").is_some() {
        return faithful_summary(&evidence(prompt));
    }
    if evidence(prompt).get("crossings").is_some() {
        return json!({ "crossings": items(&evidence(prompt)["crossings"]).map(super::reader::judge).collect::<Value>() });
    }
    let explain = |finding: &Value| {
        let calls = || items(&finding["tool_calls_involved"]);
        let steps: Vec<_> =
            calls().map(|c| format!("{} ran at {}", text(&c["tool_name"]), text(&c["timestamp"]))).collect();
        json!({
            "finding_id": finding["finding_id"],
            "tool_call_ids": calls().map(|call| call["tool_call_id"].clone()).collect::<Value>(),
            "timeline_description": steps.join(", then "),
            "expected_behavior": "Each write builds on the one before it.",
            "observed_behavior": "One write ignored another.",
            "impact_assessment": format!("{} may be wrong.", text(&finding["affected_resource"])),
            "recommendation": RECOMMENDATION,
            "doubt": null,
        })
    };
    json!({"findings": items(&evidence(prompt)["findings"]).map(explain).collect::<Value>()})
}

/// The first thing in `schema` that some provider's strict mode refuses.
fn unsupported(schema: &Value) -> Option<String> {
    const KEYWORDS: [&str; 8] =
        ["type", "properties", "required", "additionalProperties", "items", "enum", "description", "anyOf"];
    if let Some(keyword) = schema.as_object()?.keys().find(|key| !KEYWORDS.contains(&key.as_str())) {
        return Some(format!("{keyword} is not permitted"));
    }
    let properties = || schema["properties"].as_object().into_iter().flatten();
    let all_required = properties().all(|(name, _)| items(&schema["required"]).any(|required| required == name));
    if schema["type"] == "object" && (schema["additionalProperties"] != false || !all_required) {
        return Some("objects must be closed and require every property".into());
    }
    properties().map(|(_, part)| part).chain(items(&schema["anyOf"])).chain([&schema["items"]]).find_map(unsupported)
}

fn error(status: u16, kind: &str, message: &str) -> Answer {
    Answer::json(status, json!({"error": {"type": kind, "message": message}}))
}

/// Who serves OpenAI's API.
#[derive(Clone, Copy, Default)]
pub(crate) enum Server {
    #[default]
    OpenAi,
    /// With a reasoning model.
    Azure,
    Gemini,
    Mistral,
    Vllm {
        context: usize,
    },
    Ollama {
        context: usize,
    },
}

impl Server {
    fn refusal(self, request: &Request, body: &Value) -> Option<Answer> {
        let has = |field: &&str| body.get(field).is_some();
        match self {
            Self::Azure if parameter(request, "api-version").is_some_and(|version| *version < *"2024-12-01") => {
                let message = format!("Model {MODEL} is enabled only for api versions 2024-12-01-preview and later");
                Some(Answer::json(400, json!({"error": {"code": "BadRequest", "message": message}})))
            }
            Self::Gemini if has(&"store") => {
                let message = r#"Invalid JSON payload received. Unknown name "store": Cannot find field."#;
                Some(Answer::json(
                    400,
                    json!([{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]),
                ))
            }
            Self::Mistral => {
                let field = ["store", "max_completion_tokens"].into_iter().find(has)?;
                let detail = json!([{"type": "extra_forbidden", "loc": ["body", field], "msg": "Extra inputs are not permitted"}]);
                Some(Answer::json(
                    422,
                    json!({"object": "error", "message": {"detail": detail}, "type": "invalid_request_error"}),
                ))
            }
            Self::Vllm { context } => {
                let wanted = tokens(request) + body["max_completion_tokens"].as_u64()? as usize;
                let message = format!(
                    "This model's maximum context length is {context} tokens. However, you requested {wanted} tokens."
                );
                let error =
                    json!({"error": {"message": message, "type": "BadRequestError", "param": null, "code": 400}});
                (wanted > context).then(|| Answer::json(400, error))
            }
            _ => None,
        }
    }

    fn tokens_read(self, request: &Request) -> usize {
        match self {
            Self::Ollama { context } if tokens(request) > context => context / 2 + 2,
            _ => tokens(request),
        }
    }
}

fn tokens(request: &Request) -> usize {
    request.body.len() / 4
}

#[derive(Default)]
pub(crate) struct OpenAi(Conducts, Server);

impl OpenAi {
    pub(crate) fn that(conducts: impl IntoIterator<Item = Conduct>) -> Self {
        Self(Conducts(conducts.into_iter().collect()), Server::OpenAi)
    }

    pub(crate) fn served_by(server: Server) -> Self {
        Self(Conducts::default(), server)
    }
}

impl Vendor for OpenAi {
    fn settings(&self, url: &str) -> String {
        format!("type = 'openai'\nurl = '{url}/v1'\nname = '{MODEL}'\ntoken = '{TOKEN}'\n{ONLY_EXPLAINS}")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let body: Value = request.body_json().unwrap_or_default();
        let key = header(request, "api-key").or_else(|| header(request, "authorization")?.strip_prefix("Bearer "));
        if key != Some(TOKEN) {
            return error(401, "invalid_request_error", &format!("Incorrect API key provided: {}", key.unwrap_or("")));
        }
        if !request.url.path().ends_with("/chat/completions") || body["model"] != MODEL {
            return error(404, "invalid_request_error", "The model does not exist");
        }
        let temperature = body.get("temperature").map(|_| "temperature is not supported with this model".into());
        if let Some(fault) = temperature.or_else(|| unsupported(&body["response_format"]["json_schema"]["schema"])) {
            return error(400, "invalid_request_error", &fault);
        }
        if let Some(refusal) = self.1.refusal(request, &body) {
            return refusal;
        }
        let (conduct, prompt) = (self.0.next(), prompt(request));
        let content = conduct.text(&prompt);
        let (message, finish_reason) = match conduct {
            Conduct::Hangs => return Answer::hang(),
            Conduct::Refuses => (json!({"content": null, "refusal": "I can't help with that."}), "stop"),
            Conduct::CutOff => (json!({"content": content}), "length"),
            _ => (json!({"content": content, "refusal": null}), "stop"),
        };
        let usage = json!({"prompt_tokens": self.1.tokens_read(request), "completion_tokens": content.len() / 4});
        let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason});
        Answer::json(200, json!({"choices": [choice], "usage": usage})).header("x-request-id", "req_1")
    }
}

#[derive(Default)]
pub(crate) struct Anthropic(Conducts, pub Account);

/// What an Anthropic key and its model allow.
#[derive(Default)]
pub(crate) struct Account {
    pub has_several_workspaces: bool,
    pub is_out_of_credit: bool,
    pub context: Option<usize>,
}

impl Account {
    fn refusal(&self, request: &Request) -> Option<String> {
        if self.has_several_workspaces && header(request, "anthropic-workspace-id").is_none() {
            return Some("This request must include the anthropic-workspace-id header.".into());
        }
        if self.is_out_of_credit {
            return Some("Your credit balance is too low to access the Anthropic API.".into());
        }
        let context = self.context.filter(|context| tokens(request) > *context)?;
        Some(format!("prompt is too long: {} tokens > {context} maximum", tokens(request)))
    }
}

impl Anthropic {
    pub(crate) fn that(conducts: impl IntoIterator<Item = Conduct>) -> Self {
        Self(Conducts(conducts.into_iter().collect()), Account::default())
    }
}

impl Vendor for Anthropic {
    fn settings(&self, url: &str) -> String {
        format!("type = 'anthropic'\nurl = '{url}'\nname = '{MODEL}'\ntoken = '{TOKEN}'\n{ONLY_EXPLAINS}")
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let body: Value = request.body_json().unwrap_or_default();
        if header(request, "x-api-key") != Some(TOKEN) {
            return error(401, "authentication_error", "invalid x-api-key");
        }
        if request.url.path() != "/v1/messages" || body["model"] != MODEL {
            return error(404, "not_found_error", "model not found");
        }
        let complete = header(request, "anthropic-version").is_some() && body["max_tokens"].is_u64();
        if !complete || body.get("temperature").is_some() {
            return error(400, "invalid_request_error", "a version and max_tokens are required, and no temperature");
        }
        if let Some(fault) = unsupported(&body["output_config"]["format"]["schema"]).or_else(|| self.1.refusal(request))
        {
            return error(400, "invalid_request_error", &fault);
        }
        let conduct = self.0.next();
        let words = conduct.text(&prompt(request));
        let (block, stop_reason) = match conduct {
            Conduct::Hangs => return Answer::hang(),
            Conduct::Refuses => (json!({"type": "text", "text": ""}), "refusal"),
            Conduct::CutOff => (json!({"type": "text", "text": words}), "max_tokens"),
            _ if body["tool_choice"]["type"] == "tool" => {
                (json!({"type": "tool_use", "input": serde_json::from_str::<Value>(&words).ok()}), "tool_use")
            }
            _ => (json!({"type": "text", "text": words}), "end_turn"),
        };
        let reply = json!({
            "content": [{"type": "thinking", "thinking": "Two writes, one read."}, block],
            "stop_reason": stop_reason,
            "stop_details": (stop_reason == "refusal").then(|| json!({"category": "cyber"})),
            "usage": {"input_tokens": 9, "cache_read_input_tokens": request.body.len() / 4, "output_tokens": words.len() / 4},
        });
        Answer::json(200, reply).header("request-id", "req_1")
    }
}
