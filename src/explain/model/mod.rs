//! Model APIs, a file each, behind one question and one kind of reply.

mod anthropic;
mod openai;

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::http::{Api, Client, Failure, Reply, Request};

/// Far above any answer that fits a token cap.
const MAX_REPLY_BYTES: usize = 2 << 20;

/// The APIs that `type` can name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Provider {
    /// OpenAI, Azure OpenAI and compatible servers.
    OpenAi(openai::OpenAi),
    /// Anthropic's Messages API.
    Anthropic(anthropic::Anthropic),
}

impl Provider {
    fn protocol(&self) -> Arc<dyn Protocol> {
        match self {
            Self::OpenAi(protocol) => Arc::new(protocol.clone()),
            Self::Anthropic(protocol) => Arc::new(protocol.clone()),
        }
    }
}

/// How one API spells a question and its reply.
trait Protocol: Send + Sync {
    fn api(&self, client: &Client) -> Api;
    fn request<'a>(&self, api: &'a Api, model: &str, question: &Question) -> Request<'a>;
    fn read_reply(&self, reply: &Reply) -> Result<Completion, Failure>;
    /// Finds the errors that mean more than their status says.
    fn read_failure(&self, failure: Failure) -> Result<Completion, Failure>;
}

/// What a model is asked.
pub struct Question<'a> {
    pub system: &'a str,
    pub user: &'a str,
    /// The answer's shape, in the subset of JSON Schema that every provider takes.
    pub schema: &'a Value,
    pub max_output_tokens: u32,
}

/// What a model said, and why it stopped.
#[derive(Debug)]
pub struct Completion {
    pub text: String,
    pub stop: Stop,
    pub usage: Option<Usage>,
    pub request_id: Option<String>,
}

impl Completion {
    fn unanswered(stop: Stop) -> Self {
        Self { text: String::new(), stop, usage: None, request_id: None }
    }
}

/// Why a model stopped. Only a finished answer is worth parsing.
#[derive(Debug, PartialEq, Eq)]
pub enum Stop {
    Finished,
    /// It reached the cap on output tokens.
    CutOff,
    /// The prompt does not fit its context.
    PromptTooLong,
    /// It, or a filter, declined for this reason. Asking again would not help.
    Refused(String),
    /// A reason that leaves no answer, such as one added after this was written.
    Other(String),
}

/// Tokens used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The whole prompt, cached or not.
    pub input_tokens: u32,
    /// The answer and any hidden reasoning.
    pub output_tokens: u32,
}

impl Usage {
    /// Input and output together.
    pub fn total(self) -> u64 {
        u64::from(self.input_tokens) + u64::from(self.output_tokens)
    }
}

/// One model at one provider.
#[derive(Clone)]
pub struct Model {
    name: String,
    api: Api,
    protocol: Arc<dyn Protocol>,
}

impl Model {
    pub fn new(name: &str, provider: &Provider, client: &Client, timeout: Duration) -> Self {
        let protocol = provider.protocol();
        let api = protocol.api(client).timeout(timeout).max_reply_bytes(MAX_REPLY_BYTES);
        Self { name: name.to_owned(), api, protocol }
    }

    /// Asks once.
    pub async fn ask(&self, question: &Question<'_>) -> Result<Completion, Failure> {
        match self.protocol.request(&self.api, &self.name, question).send().await {
            Ok(reply) => self.protocol.read_reply(&reply),
            Err(failure) => self.protocol.read_failure(failure),
        }
    }
}
