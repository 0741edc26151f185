//! `[redaction]` and `[retention]`: what is kept of private data, and for how long.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::error::Fault;
use crate::analysis::redact::{FieldPath, Pattern, Redactor};
use crate::vendors::http::Secret;

const SHORTEST_KEY: usize = 16;
const MAX_RULES: usize = 100;
const SHORTEST_RETENTION: Duration = Duration::from_hours(1);
const LONGEST_RETENTION: Duration = Duration::from_hours(100 * 366 * 24);

/// How secrets and personal data are replaced in all that is stored, logged or sent.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RedactionSettings {
    /// With `false`, values are kept as the traces have them.
    pub enabled: bool,
    /// The key of the pseudonyms, of 16 bytes or more. PostgreSQL needs it. With SQLite, one is otherwise generated and
    /// kept in a file beside the database.
    pub key: Option<Secret>,
    /// Regular expressions for more text to replace: up to 100, of 1,024 bytes each.
    #[schemars(with = "Vec<String>")]
    patterns: Vec<Pattern>,
    /// JSONPaths of private values in tool calls, such as `args.customer.name` or `result..address`: up to 100, of 256
    /// bytes each.
    #[schemars(with = "Vec<String>")]
    paths: Vec<FieldPath>,
}

impl Default for RedactionSettings {
    fn default() -> Self {
        Self { enabled: true, key: None, patterns: Vec::new(), paths: Vec::new() }
    }
}

impl RedactionSettings {
    /// These rules, with the configured key or else the one from `generated_key`. `None` if redaction is off.
    pub async fn redactor<E>(
        &self,
        generated_key: impl Future<Output = Result<String, E>>,
    ) -> Result<Option<Redactor>, E> {
        let key = match &self.key {
            _ if !self.enabled => return Ok(None),
            Some(key) => key.expose().to_owned(),
            None => generated_key.await?,
        };
        Ok(Some(Redactor::new(&key, &self.patterns, &self.paths)))
    }

    pub(super) fn check(&self) -> Result<(), Fault> {
        if self.key.as_ref().is_some_and(|key| key.expose().len() < SHORTEST_KEY) {
            let message = format!("a key under {SHORTEST_KEY} bytes can be guessed; use `openssl rand -hex 32`");
            return Err(Fault::new(&["redaction", "key"], message));
        }
        let lists = [("patterns", self.patterns.len()), ("paths", self.paths.len())];
        match lists.into_iter().find(|(_, length)| *length > MAX_RULES) {
            Some((name, _)) => Err(Fault::new(&["redaction", name], format!("at most {MAX_RULES} are allowed"))),
            None => Ok(()),
        }
    }
}

/// How long trace data is kept.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RetentionSettings {
    /// The age, from `1h` to 100 years, at which triggers, reports, evidence, messages and raw answers are erased. By
    /// default they never are.
    #[serde(deserialize_with = "age")]
    #[schemars(with = "Option<String>")]
    pub erase_after: Option<Duration>,
}

fn age<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let age = String::deserialize(deserializer).ok().and_then(|text| humantime::parse_duration(&text).ok());
    let age = age.filter(|age| (SHORTEST_RETENTION..=LONGEST_RETENTION).contains(age));
    age.map(Some).ok_or_else(|| de::Error::custom(r#"expected a time from an hour to 100 years, as in "30d""#))
}
