//! Redaction on the way in, and the triggers whose private parts are held in memory only.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Json, Result, Store};
use crate::analysis::redact::Redactor;

/// Past this the oldest is forgotten, as all are by a restart.
const MAX_RAW_TRIGGERS: usize = 1000;

impl Store {
    /// Has triggers and reasons redacted on their way in. Reports and messages must arrive redacted.
    #[must_use]
    pub fn redacting(self, redactor: Option<Redactor>) -> Self {
        Self { redactor, ..self }
    }

    pub fn redactor(&self) -> Option<&Redactor> {
        self.redactor.as_ref()
    }

    /// Text that is fit to be stored. PostgreSQL refuses a NUL.
    pub fn redacted<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let text = self.redactor().map_or(text.into(), |redactor| redactor.text(text));
        if text.contains('\0') { text.replace('\0', " ").into() } else { text }
    }

    pub fn redacted_json(&self, json: &Json) -> Result<Json> {
        self.redactor().map_or_else(|| Ok(json.clone()), |redactor| Json::of(&redactor.json(&json.parse()?)))
    }
}

/// Unfinished investigations' triggers as they arrived, since a trace store cannot be searched for a pseudonym.
#[derive(Default)]
pub(super) struct RawTriggers(Mutex<BTreeMap<String, Json>>);

impl RawTriggers {
    pub fn remember(&self, id: &str, trigger: Json) {
        let mut triggers = self.lock();
        triggers.insert(id.to_owned(), trigger);
        if triggers.len() > MAX_RAW_TRIGGERS {
            triggers.pop_first();
        }
    }

    pub fn get(&self, id: &str) -> Option<Json> {
        self.lock().get(id).cloned()
    }

    pub fn forget(&self, id: &str) {
        self.lock().remove(id);
    }

    #[cfg(test)]
    pub fn ids(&self) -> Vec<String> {
        self.lock().keys().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Json>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
