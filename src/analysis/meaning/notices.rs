//! What a result says about itself: that the thing is absent, that there is more, that it overwrote.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::view::members;

/// Some tools report what is missing as an ordinary result.
pub(super) fn says_it_is_absent(result: &Value) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)^[ -~]{0,80}(?:not found|does not exist|no such )[ -~]{0,80}$")
            .expect("the pattern is valid")
    });
    result.as_str().is_some_and(|text| text.len() < 200 && WORDS.is_match(text))
        || members(result, &["content", "value", "data", "result", "item"]).any(Value::is_null)
}

pub(super) fn says_there_is_more(result: &Value) -> bool {
    result.as_str().is_some_and(says_lines_were_left_out)
        || members(result, &["truncated", "is_truncated", "isTruncated", "has_more", "hasMore"])
            .any(|flag| flag == true)
        || members(result, &["next_cursor", "nextCursor", "next_page_token", "nextPageToken"])
            .any(|cursor| cursor.as_str().is_some_and(|cursor| !cursor.is_empty()))
}

/// A tracer's own mark of a cut does not speak of lines.
fn says_lines_were_left_out(text: &str) -> bool {
    static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)truncated.{0,40}\n?.{0,40}(?:[0-9] lines|lines [0-9])|[0-9] (?:more )?lines.{0,20}truncated")
            .expect("the pattern is valid")
    });
    notices(text).into_iter().any(|notice| NOTICE.is_match(notice))
        || lines_shown(text).is_some_and(|[first, last, all]| first > 1 || last < all)
}

/// The first line, the last and the total, from such words as "lines 1-100 of 131".
pub(crate) fn lines_shown(text: &str) -> Option<[u64; 3]> {
    static RANGE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)lines ([0-9]+) ?[-–] ?([0-9]+) of ([0-9]+)").expect("the pattern is valid"));
    let (_, [first, last, all]) = notices(text).into_iter().find_map(|notice| RANGE.captures(notice))?.extract();
    Some([first.parse().ok()?, last.parse().ok()?, all.parse().ok()?])
}

/// A tool speaks of its output in the first or last words.
fn notices(text: &str) -> [&str; 2] {
    const NOTICE_BYTES: usize = 160;
    let end = text.floor_char_boundary(text.len().saturating_sub(NOTICE_BYTES));
    [&text[..text.floor_char_boundary(NOTICE_BYTES)], &text[end..]]
}

pub(super) fn says_it_overwrote(result: &Value) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(?:^|\s)(?:overwr(?:ote|itten)|updated?|replaced)(?:$|[\s:.,])").expect("the pattern is valid")
    });
    let says_so =
        |text: &Value| text.as_str().is_some_and(|text| WORDS.is_match(text) && !text.to_lowercase().contains("creat"));
    says_so(result)
        || result["created"] == false
        || members(result, &["overwritten", "overwrote", "replaced", "existed"]).any(|flag| flag == true)
        || members(result, &["type", "status", "action", "result", "message"]).any(says_so)
}
