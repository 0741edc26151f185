//! The mark on everything that racemark posts, by which it finds its own notes and ignores its own pages.

use sha2::{Digest, Sha256};

/// How every note and page begins. It comes first so that no cut can remove it.
const MARKER_PREFIX: &str = "[racemark:";
/// How the key of every alert that we raise begins.
pub(super) const ALERT_KEY_PREFIX: &str = "racemark-";
const KEY_DIGITS: usize = 16;

/// Sixteen hex digits that depend on `parts` alone, and so are the same on every run and every replica.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let hash = parts.into_iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0]));
    hex::encode(&hash.finalize()[..KEY_DIGITS / 2])
}

pub fn marker(key: &str) -> String {
    format!("{MARKER_PREFIX}{key}]")
}

/// Whether a note that a sink lists is the one with this key.
pub fn is_marked(text: Option<&str>, key: &str) -> bool {
    text.is_some_and(|text| text.starts_with(&marker(key)))
}

/// Whether one of our markers is anywhere in the text.
pub fn quotes_us(text: &str) -> bool {
    text.match_indices(MARKER_PREFIX).any(|(start, _)| is_our_own(&text[start..]))
}

/// Whether an incident's title or an alert's key is one that racemark wrote.
pub fn is_our_own(text: &str) -> bool {
    let is_key = |key: &str| key.len() == KEY_DIGITS && key.bytes().all(|digit| digit.is_ascii_hexdigit());
    let in_marker = text.strip_prefix(MARKER_PREFIX).and_then(|rest| Some(rest.split_once(']')?.0));
    in_marker.or(text.strip_prefix(ALERT_KEY_PREFIX)).is_some_and(is_key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_its_own_words_from_alerts_about_racemark() {
        let key = digest(["notes", "Q2RK"]);
        assert!(is_our_own(&format!("{} HIGH: lost update", marker(&key))));
        assert!(is_our_own(&format!("{ALERT_KEY_PREFIX}{key}")));
        assert!(!is_our_own("racemark-0 is out of memory"));
    }
}
