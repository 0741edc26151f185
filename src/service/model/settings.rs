//! A `[models.NAME]` table of the configuration.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::prompt::BYTES_PER_TOKEN;
use crate::analysis::report::{Detail, QuestionLimits};
use crate::vendors::models::Provider;

/// What explaining one finding takes, with room left for hidden reasoning.
const OUTPUT_TOKENS_PER_FINDING: u32 = 800;
/// As many as the answer's schema allows.
const MAX_FINDINGS: u32 = 20;
/// About what the race prompt takes with no crossing but its controls.
const DETECT_OVERHEAD_TOKENS: u32 = 3200;

/// One model. Keys that are not here are its provider's, which refuses those it does not know.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(rename = "Model", deny_unknown_fields)]
pub struct Settings {
    /// The model's id, or on Azure the deployment's name. Vendors retire models, so there is no default.
    #[serde(deserialize_with = "not_blank")]
    pub name: String,
    /// How long an explanation may take, the retry included. A request of the race prompt may take five times as long.
    #[serde(default = "default_deadline", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub deadline: Duration,
    /// The size of a prompt, at three bytes a token. Evidence is left out to fit.
    #[serde(default = "tokens::<12_000>")]
    pub max_input_tokens: NonZeroU32,
    /// The size of an answer, hidden reasoning included. One finding is explained for each 800, up to 20.
    #[serde(default = "tokens::<4_000>")]
    pub max_output_tokens: NonZeroU32,
    /// What the service may use in a UTC day. Past it the model is not asked, but runs under way finish.
    #[serde(default = "tokens::<2_000_000>")]
    pub max_daily_tokens: NonZeroU32,
    /// Whether it reads the calls that the rules could not settle. Only `models.default` does, and not at
    /// `detail = "metadata"`.
    #[serde(default = "enabled")]
    pub detect: bool,
    /// What that reading may use for one incident, one slice of a sweep or one `analyze`.
    #[serde(default = "tokens::<60_000>")]
    pub max_detect_tokens: NonZeroU32,
    /// With `"metadata"`, no value from an argument or a result reaches the prompt.
    #[serde(default)]
    pub detail: Detail,
    /// A folder of templates that replace the built-in ones of the same name.
    #[serde(default)]
    pub prompts: Option<PathBuf>,
    /// The API that serves it, chosen by `type`.
    #[serde(flatten)]
    pub provider: Provider,
}

impl Settings {
    /// How much an analysis should prepare for the race prompt; `None` if that is off.
    pub(crate) fn question_limits(&self) -> Option<QuestionLimits> {
        let bytes = |tokens: u32| (tokens as usize).saturating_mul(BYTES_PER_TOKEN);
        (self.detect && self.detail == Detail::Full).then(|| QuestionLimits {
            bytes: bytes(self.max_input_tokens.get().saturating_sub(DETECT_OVERHEAD_TOKENS) / 8 * 7),
            // More than one run reads, since which it goes on with depends on its first answers.
            total_bytes: bytes(self.max_detect_tokens.get()).saturating_mul(3),
        })
    }

    /// How many findings one answer has room for.
    pub(super) fn max_findings(&self) -> usize {
        (self.max_output_tokens.get() / OUTPUT_TOKENS_PER_FINDING).clamp(1, MAX_FINDINGS) as usize
    }
}

fn enabled() -> bool {
    true
}

fn default_deadline() -> Duration {
    Duration::from_secs(20)
}

fn tokens<const N: u32>() -> NonZeroU32 {
    const { NonZeroU32::new(N).expect("a default is not zero") }
}

fn not_blank<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if name.trim().is_empty() { Err(de::Error::custom("`name` is empty; give the model's id")) } else { Ok(name) }
}
