//! The values in a call's arguments that could say which thing it is about.

use crate::analysis::trace::text::is_name_character;
use crate::analysis::trace::{ToolCall, is_placeholder};

/// Of a call with more, the first are taken.
const MAX_VALUES: usize = 250;
const MAX_VALUES_IN_ONE_TEXT: usize = 24;
/// A statement names what it touches near its start.
const MAX_SCANNED_BYTES: usize = 2048;
const MAX_NAME_BYTES: usize = 256;
const MAX_PHRASE_BYTES: usize = 64;
/// A shorter number is as likely to be an amount.
const SHORTEST_NUMERIC_ID: usize = 4;

/// A value, as it is met in the arguments.
pub(crate) struct Candidate<'a> {
    pub(crate) text: &'a str,
    /// The argument that it is in.
    key: &'a str,
    /// That argument's key, or the word before it.
    pub(crate) label: &'a str,
    pub(crate) looks_like_id: bool,
}

/// A value, for a report.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identifier {
    pub(crate) key: String,
    pub(crate) label: String,
    pub(crate) value: String,
    pub(crate) looks_like_id: bool,
}

pub(crate) fn identifiers(call: &ToolCall) -> Vec<Identifier> {
    let mut found = Vec::new();
    each_candidate(call, |_, Candidate { text, key, label, looks_like_id }| {
        found.push(Identifier { key: key.to_owned(), label: label.to_owned(), value: text.to_owned(), looks_like_id });
    });
    found
}

/// Visits each short argument whole, and the names inside a path, a URL or a statement. It numbers them from 0.
pub(crate) fn each_candidate(call: &ToolCall, mut visit: impl FnMut(u8, Candidate)) {
    let mut count = 0;
    let mut visit = |candidate: Candidate| {
        if count < MAX_VALUES {
            visit(count as u8, candidate);
            count += 1;
        }
    };
    call.args.each_scalar(&mut |key, text| {
        if text.is_empty() || is_placeholder(text) {
            return;
        }
        if text.len() <= MAX_NAME_BYTES && text.chars().all(is_name_character) {
            return visit(Candidate { text, key, label: key, looks_like_id: looks_like_id(text) });
        }
        let is_phrase = text.contains(char::is_whitespace);
        if text.len() <= if is_phrase { MAX_PHRASE_BYTES } else { MAX_NAME_BYTES } {
            visit(Candidate { text, key, label: key, looks_like_id: !is_phrase });
        }
        names_in(text, key).take(MAX_VALUES_IN_ONE_TEXT).for_each(&mut visit);
    });
}

/// The words of a text that are not prose: those with a digit or a dot, in quotes, or in a path.
fn names_in<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = Candidate<'a>> {
    let text = &text[..text.floor_char_boundary(MAX_SCANNED_BYTES)];
    let words = text.split(|c| !is_name_character(c)).map(|word| word.trim_matches(['.', '-']));
    let mut previous = key;
    words.filter(|word| !word.is_empty() && word.len() <= MAX_NAME_BYTES).filter_map(move |word| {
        let label = std::mem::replace(&mut previous, word);
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        let (before, after) = (&text[..start], &text[start + word.len()..]);
        let is_quoted = before.ends_with(['\'', '"']) && after.starts_with(['\'', '"']) && !after[1..].starts_with(':');
        let is_name = is_quoted || before.ends_with(['/', '=']) || word.contains(|c: char| c.is_ascii_digit());
        let looks_like_id = looks_like_id(word);
        (is_name || looks_like_id).then_some(Candidate { text: word, key, label, looks_like_id })
    })
}

fn looks_like_id(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    if !word.contains(char::is_alphabetic) {
        return digits >= SHORTEST_NUMERIC_ID && !word.contains('.');
    }
    digits > 0 || word.contains(['.', '@'])
}
