//! OpenAI's Chat Completions, as served by OpenAI, Azure, Gemini, Mistral, llama.cpp, vLLM and Ollama.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Completion, Dialect, Protocol, Question, Stop, Usage, says};
use crate::vendors::http::{Api, Auth, BaseUrl, Client, Failure, Reason, Reply, Request, Secret};

/// These come with a 429, but waiting does not fix them.
const BILLING_CODES: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "api_key_spend_limit_exceeded",
    "billing_not_active",
];
const OVERFLOW_CODES: &[&str] = &["context_length_exceeded", "exceed_context_size_error"];
/// vLLM, Mistral and Gemini have no code for it.
const OVERFLOW_PHRASES: &[&str] = &["context length", "maximum model length", "input token count"];
/// The first of Azure's dated versions that takes `store`.
const AZURE_STORE_VERSION: &str = "2024-12-01";

/// The keys of `type = "openai"`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OpenAi {
    /// The API's address. The default is `https://api.openai.com/v1`.
    url: BaseUrl,
    /// The API key.
    token: Option<Secret>,
    /// The header that carries `token`. The default is `authorization`; Azure's dated API needs the other.
    token_header: TokenHeader,
    /// How JSON is enforced. The default is `schema`; the others are for servers without structured output.
    output: Output,
    /// The field that caps the answer. The default is `max_completion_tokens`; Ollama needs the other.
    max_tokens_field: MaxTokensField,
    /// Current hosted models refuse any, so none is sent unless it is set.
    temperature: Option<f64>,
    /// Passed on as it is.
    reasoning_effort: Option<String>,
}

impl Default for OpenAi {
    fn default() -> Self {
        Self {
            url: BaseUrl::literal("https://api.openai.com/v1"),
            token: None,
            token_header: TokenHeader::Authorization,
            output: Output::Schema,
            max_tokens_field: MaxTokensField::MaxCompletionTokens,
            temperature: None,
            reasoning_effort: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum TokenHeader {
    Authorization,
    ApiKey,
}

/// How the server is made to answer in JSON.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Output {
    Schema,
    Json,
    Prompt,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum MaxTokensField {
    MaxCompletionTokens,
    MaxTokens,
}

impl Protocol for OpenAi {
    fn api(&self, client: &Client) -> Api {
        let api = client.api("The model's server", &self.url.without_suffix("/chat/completions"));
        match (self.token.clone(), self.token_header) {
            (None, _) => api,
            (Some(token), TokenHeader::Authorization) => api.auth(Auth::Bearer(token)),
            (Some(token), TokenHeader::ApiKey) => api.auth(Auth::Header("api-key", token)),
        }
    }

    fn request<'a>(&self, api: &'a Api, model: &str, question: &Question, dialect: Dialect) -> Request<'a> {
        let mut body = json!({
            "model": model,
            "messages": [{"role": "system", "content": question.system}, {"role": "user", "content": question.user}],
        });
        let max_tokens_field = match (dialect, self.max_tokens_field) {
            (Dialect::Full, MaxTokensField::MaxCompletionTokens) => "max_completion_tokens",
            _ => "max_tokens",
        };
        body[max_tokens_field] = json!(question.max_output_tokens);
        match self.output {
            Output::Schema => {
                let schema = json!({"name": "answer", "strict": true, "schema": question.schema});
                body["response_format"] = json!({"type": "json_schema", "json_schema": schema});
            }
            Output::Json => body["response_format"] = json!({"type": "json_object"}),
            Output::Prompt => {}
        }
        let azure_version = self.url.query().split('&').find_map(|pair| pair.strip_prefix("api-version="));
        // Keeps traces out of the provider's logs.
        if dialect == Dialect::Full && azure_version.is_none_or(|version| version >= AZURE_STORE_VERSION) {
            body["store"] = json!(false);
        }
        if let Some(temperature) = self.temperature {
            body["temperature"] = json!(temperature);
        }
        if let Some(effort) = &self.reasoning_effort {
            body["reasoning_effort"] = json!(effort);
        }
        api.post(&["chat", "completions"]).json(&body)
    }

    fn read_reply(&self, reply: &Reply) -> Result<Completion, Failure> {
        let Response { choices, usage } = reply.json()?;
        let Some(Choice { message, finish_reason }) = choices.into_iter().next() else {
            return Err(Failure::new(Reason::BadReply, "The model's server sent no choices"));
        };
        let stop = match (message.refusal.filter(|refusal| !refusal.is_empty()), finish_reason.as_deref()) {
            (Some(refusal), _) => Stop::Refused(refusal),
            (None, Some("stop") | None) => Stop::Finished,
            (None, Some("length")) => Stop::CutOff,
            (None, Some("content_filter")) => Stop::Refused("content_filter".into()),
            (None, Some(other)) => Stop::Other(other.into()),
        };
        Ok(Completion {
            text: message.content.unwrap_or_default(),
            stop,
            usage: usage.and_then(|usage| {
                Some(Usage { input_tokens: usage.prompt_tokens?, output_tokens: usage.completion_tokens? })
            }),
            request_id: reply.header("x-request-id").map(String::from),
        })
    }

    fn read_failure(&self, failure: Failure) -> Result<Completion, Failure> {
        if failure.has_code(OVERFLOW_CODES) || says(&failure, OVERFLOW_PHRASES) {
            Ok(Completion::unanswered(Stop::PromptTooLong))
        } else if failure.has_code(&["content_filter"]) {
            Ok(Completion::unanswered(Stop::Refused("content_filter".into())))
        } else if failure.has_code(BILLING_CODES) {
            Err(failure.reclassified(Reason::Billing))
        } else {
            Err(failure)
        }
    }

    /// Mistral says only that a field is forbidden, and Gemini names it.
    fn needs_basic_dialect(&self, failure: &Failure) -> bool {
        failure.has_code(&["extra_forbidden"]) || says(failure, &["\"store\"", "'store'", ": store"])
    }
}

#[derive(Deserialize)]
struct Response {
    choices: Vec<Choice>,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(default)]
    message: Message,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Message {
    content: Option<String>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
struct Tokens {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
}
