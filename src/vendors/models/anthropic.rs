//! Anthropic's Messages API.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Completion, Dialect, Protocol, Question, Stop, Usage, says};
use crate::vendors::http::{Api, Auth, BaseUrl, Client, Failure, Reason, Reply, Request, Secret};

/// These come with a 429, but waiting does not fix them.
const BILLING_CODES: &[&str] = &["enforced_spend_limit_reached", "contract_spend_limit_reached"];
/// These come with a 400 that has the same code as any other.
const BILLING_PHRASES: &[&str] = &["credit balance is too low"];
const OVERFLOW_PHRASES: &[&str] = &["prompt is too long"];

/// The keys of `type = "anthropic"`. There is no temperature: the current API refuses one.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Anthropic {
    /// The API's address. The default is `https://api.anthropic.com`.
    url: BaseUrl,
    /// The API key.
    token: Option<Secret>,
    /// The workspace to use, which a key for several needs.
    workspace_id: Option<String>,
    /// The `anthropic-version` header.
    api_version: String,
    /// How JSON is enforced. The default is `schema`; the others are for servers without structured output.
    output: Output,
    /// Passed on as it is.
    reasoning_effort: Option<String>,
}

impl Default for Anthropic {
    fn default() -> Self {
        Self {
            url: BaseUrl::literal("https://api.anthropic.com"),
            token: None,
            workspace_id: None,
            api_version: "2026-10-21".into(),
            output: Output::Schema,
            reasoning_effort: None,
        }
    }
}

/// How the model is made to answer in JSON.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Output {
    Schema,
    /// A forced tool call, for old models and gateways. New models refuse it.
    Tool,
    Prompt,
}

impl Protocol for Anthropic {
    fn api(&self, client: &Client) -> Api {
        let mut api =
            client.api("Anthropic", &self.url.without_suffix("/v1")).header("anthropic-version", &self.api_version);
        if let Some(workspace) = &self.workspace_id {
            api = api.header("anthropic-workspace-id", workspace);
        }
        match self.token.clone() {
            Some(token) => api.auth(Auth::Header("x-api-key", token)),
            None => api,
        }
    }

    fn request<'a>(&self, api: &'a Api, model: &str, question: &Question, _: Dialect) -> Request<'a> {
        let mut body = json!({
            "model": model,
            "max_tokens": question.max_output_tokens,
            "system": question.system,
            "messages": [{"role": "user", "content": question.user}],
        });
        match self.output {
            Output::Schema => {
                body["output_config"]["format"] = json!({"type": "json_schema", "schema": question.schema})
            }
            Output::Tool => {
                body["tools"] = json!([{"name": "answer", "input_schema": question.schema}]);
                body["tool_choice"] = json!({"type": "tool", "name": "answer", "disable_parallel_tool_use": true});
            }
            Output::Prompt => {}
        }
        if let Some(effort) = &self.reasoning_effort {
            body["output_config"]["effort"] = json!(effort);
        }
        api.post(&["v1", "messages"]).json(&body)
    }

    fn read_reply(&self, reply: &Reply) -> Result<Completion, Failure> {
        let Response { content, stop_reason, stop_details, usage } = reply.json()?;
        let stop = match stop_reason.as_deref().unwrap_or("none") {
            "end_turn" | "tool_use" => Stop::Finished,
            "max_tokens" => Stop::CutOff,
            "model_context_window_exceeded" => Stop::PromptTooLong,
            "refusal" => Stop::Refused(stop_details["category"].as_str().unwrap_or("no reason given").into()),
            other => Stop::Other(other.into()),
        };
        let mut text = String::new();
        for block in content {
            match block {
                Block::Text { text: part } => text.push_str(&part),
                Block::ToolUse { input } => {
                    text = input.to_string();
                    break;
                }
                Block::Other => {}
            }
        }
        let request_id = reply.header("request-id").map(String::from);
        Ok(Completion { text, stop, usage: usage.and_then(Tokens::total), request_id })
    }

    fn read_failure(&self, failure: Failure) -> Result<Completion, Failure> {
        if failure.has_code(BILLING_CODES) || says(&failure, BILLING_PHRASES) {
            Err(failure.reclassified(Reason::Billing))
        } else if failure.status == Some(413) || says(&failure, OVERFLOW_PHRASES) {
            Ok(Completion::unanswered(Stop::PromptTooLong))
        } else if says(&failure, &["anthropic-workspace-id"]) {
            Err(Failure { message: format!("{failure} Set `workspace_id`"), ..failure })
        } else {
            Err(failure)
        }
    }
}

#[derive(Deserialize)]
struct Response {
    content: Vec<Block>,
    stop_reason: Option<String>,
    #[serde(default)]
    stop_details: Value,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    ToolUse {
        input: Value,
    },
    /// Thinking, and whatever is added next.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Tokens {
    input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    output_tokens: Option<u32>,
}

impl Tokens {
    fn total(self) -> Option<Usage> {
        let cached = [self.cache_creation_input_tokens, self.cache_read_input_tokens].into_iter().flatten();
        Some(Usage {
            input_tokens: cached.fold(self.input_tokens?, u32::saturating_add),
            output_tokens: self.output_tokens?,
        })
    }
}
