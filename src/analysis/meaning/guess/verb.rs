//! The verbs that tools are named with, by what they do.

use serde::Deserialize;

use super::vocabulary::WORDS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verb {
    Read,
    List,
    Create,
    /// Adds a member to a collection, or an amount to a quantity.
    Add,
    /// Has an effect outside, once for each call.
    Send,
    Set,
    /// Sets, and creates if need be.
    Put,
    /// Gives one thing to another: its object is the value, not what is changed.
    Assign,
    /// Takes something that only one can have, or one of many places.
    Claim,
    /// Moves something to a state that the verb names.
    Transition,
    Append,
    Increase,
    Decrease,
    /// Changes by a signed amount.
    Adjust,
    Transfer,
    Delete,
    /// Takes a member from a collection, or an amount from a quantity.
    Remove,
    /// Changes something without writing a value that was read, and is harmless to repeat.
    Act,
    /// Does whatever its object does.
    Run,
    /// Leaves it to an argument to say what is done.
    Manage,
    /// Touches no shared state.
    Inert,
}

impl Verb {
    /// A word's meaning as a verb, and whether it is surely used as one.
    pub(super) fn of(word: &str) -> Option<(Self, bool)> {
        if let Some(listed) = Self::listed(word) {
            return Some(listed);
        }
        let stem = word.strip_prefix("un").or_else(|| word.strip_prefix("re")).filter(|stem| stem.len() > 3)?;
        let (verb, _) = Self::listed(stem)?;
        verb.mutates().then_some((if verb.replaces() { verb } else { Self::Act }, false))
    }

    fn listed(word: &str) -> Option<(Self, bool)> {
        let listed = WORDS.verbs.iter().find(|listed| listed.sure.has(word) || listed.unsure.has(word))?;
        Some((listed.verb, listed.sure.has(word)))
    }

    pub(super) fn observes(self) -> bool {
        matches!(self, Self::Read | Self::List)
    }

    pub(super) fn mutates(self) -> bool {
        !self.observes() && !matches!(self, Self::Run | Self::Manage | Self::Inert)
    }

    /// It makes something new with each call.
    pub(super) fn makes(self) -> bool {
        matches!(self, Self::Create | Self::Add | Self::Send)
    }

    /// It changes a quantity by an amount.
    pub(super) fn shifts(self) -> bool {
        matches!(self, Self::Increase | Self::Decrease | Self::Adjust | Self::Transfer)
    }

    /// It writes a value or a state that the agent chose.
    pub(super) fn replaces(self) -> bool {
        matches!(self, Self::Set | Self::Put | Self::Assign | Self::Claim | Self::Transition)
    }
}

/// Whether a tool named with `words` reverses one named with `others`.
pub(super) fn reverses(words: &[String], others: &[String]) -> bool {
    WORDS
        .reversals
        .iter()
        .any(|(undoing, undone)| undoing.has_any(words) && undone.has_any(others) && !undoing.has_any(others))
}
