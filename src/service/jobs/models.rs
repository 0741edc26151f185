//! The configured models, by name.

use std::collections::BTreeMap;

use crate::analysis::redact::Redactor;
use crate::service::config::{Config, DEFAULT_MODEL};
use crate::service::model::{ModelClient, PromptError};
use crate::vendors::http::Client;

#[derive(Default)]
pub(crate) struct Models(BTreeMap<String, ModelClient>);

impl Models {
    pub fn new(config: &Config, client: &Client) -> Result<Self, PromptError> {
        let load =
            |(name, settings): (&String, _)| Ok((name.clone(), ModelClient::new(settings, &config.folder, client)?));
        config.models.iter().map(load).collect::<Result<_, _>>().map(Self)
    }

    pub fn redact_with(&mut self, redactor: &Redactor) {
        self.0.values_mut().for_each(|model_client| model_client.redact_with(redactor));
    }

    pub fn named_or_default(&self, name: Option<&str>) -> Option<&ModelClient> {
        self.0.get(name.unwrap_or(DEFAULT_MODEL))
    }
}
