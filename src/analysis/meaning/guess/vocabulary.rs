//! The guesser's words. `vocabulary.toml` says what each set is for.

use std::sync::LazyLock;

use serde::Deserialize;

use super::verb::Verb;
use crate::analysis::meaning::words::Words;

pub(super) static WORDS: LazyLock<Vocabulary> =
    LazyLock::new(|| toml::from_str(include_str!("vocabulary.toml")).expect("the vocabulary is valid"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Vocabulary {
    pub(super) verbs: Vec<VerbWords>,
    pub(super) reversals: Vec<(Words, Words)>,
    pub(super) ids: Words,
    pub(super) natural_keys: Words,
    pub(super) labels: Words,
    pub(super) contacts: Words,
    pub(super) scopes: Words,
    pub(super) containers: Words,
    pub(super) accounts: Words,
    pub(super) versions: Words,
    pub(super) tokens: Words,
    pub(super) ranges: Words,
    pub(super) options: Words,
    pub(super) remarks: Words,
    pub(super) queries: Words,
    pub(super) amounts: Words,
    pub(super) deltas: Words,
    pub(super) contents: Words,
    pub(super) fields: Words,
    pub(super) means: Words,
    pub(super) people: Words,
    pub(super) coordinates: Words,
    pub(super) for_one: Words,
    pub(super) selectors: Words,
    pub(super) wrappers: Words,
    pub(super) fillers: Words,
    pub(super) conditions: Words,
    pub(super) prepositions: Words,
    pub(super) thing_verbs: Words,
    pub(super) openers: Words,
    pub(super) belongings: Words,
    pub(super) wholes: Words,
    pub(super) quantities: Words,
    pub(super) payments: Words,
    pub(super) documents: Words,
    pub(super) additive: Words,
    pub(super) programs: Words,
    pub(super) private: Words,
    pub(super) for_many: Words,
    pub(super) result_wrappers: Words,
    pub(super) totals: Words,
}

#[derive(Deserialize)]
pub(super) struct VerbWords {
    pub(super) verb: Verb,
    pub(super) sure: Words,
    pub(super) unsure: Words,
}
