//! Model APIs, a file each, behind one question and one kind of reply.

mod anthropic;
mod openai;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::vendors::http::{Api, Client, Failure, Reply, Request};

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
    fn request<'a>(&self, api: &'a Api, model: &str, question: &Question, dialect: Dialect) -> Request<'a>;
    fn read_reply(&self, reply: &Reply) -> Result<Completion, Failure>;
    /// Finds the errors that mean more than their status says.
    fn read_failure(&self, failure: Failure) -> Result<Completion, Failure>;
    /// Whether the server refused a field that [`Dialect::Basic`] does without.
    fn needs_basic_dialect(&self, _failure: &Failure) -> bool {
        false
    }
}

/// How much of an API a request uses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Full,
    /// Without its maker's later additions, which some compatible servers refuse.
    Basic,
}

/// Whether a refusal has one of these lower-case phrases, for the errors that a vendor gives no code of their own.
fn says(failure: &Failure, phrases: &[&str]) -> bool {
    let message = failure.message.to_lowercase();
    matches!(failure.status, Some(400 | 422)) && phrases.iter().any(|phrase| message.contains(phrase))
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
pub struct Model {
    name: String,
    api: Api,
    protocol: Arc<dyn Protocol>,
    /// Learnt from the server, since its address may be a gateway's.
    needs_basic_dialect: AtomicBool,
}

impl Model {
    pub fn new(name: &str, provider: &Provider, client: &Client, timeout: Duration) -> Self {
        let protocol = provider.protocol();
        let api = protocol.api(client).timeout(timeout).max_reply_bytes(MAX_REPLY_BYTES);
        Self { name: name.to_owned(), api, protocol, needs_basic_dialect: AtomicBool::new(false) }
    }

    /// Asks once, and at once again if the server refuses a field that can be done without.
    pub async fn ask(&self, question: &Question<'_>) -> Result<Completion, Failure> {
        let send = |dialect| self.protocol.request(&self.api, &self.name, question, dialect).send();
        let dialect = if self.needs_basic_dialect.load(Ordering::Relaxed) { Dialect::Basic } else { Dialect::Full };
        let mut reply = send(dialect).await;
        if dialect == Dialect::Full && reply.as_ref().is_err_and(|it| self.protocol.needs_basic_dialect(it)) {
            self.needs_basic_dialect.store(true, Ordering::Relaxed);
            reply = send(Dialect::Basic).await;
        }
        match reply {
            Ok(reply) => self.protocol.read_reply(&reply),
            Err(failure) => self.protocol.read_failure(failure),
        }
    }
}
