//! Text as editors and shells save it.

use std::borrow::Cow;

/// Bytes that are not text in any encoding that we read.
#[derive(Debug, thiserror::Error)]
#[error("line {line} is not valid UTF-8; save the file as UTF-8")]
pub(crate) struct EncodingError {
    line: usize,
}

/// Decodes UTF-8, or UTF-16 after its byte-order mark, and replaces what is invalid. Valid UTF-8 is not copied.
pub(super) fn decode_lossy(bytes: &[u8]) -> (Cow<'_, str>, Option<EncodingError>) {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    let error = has_errors.then(|| {
        let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        EncodingError { line: valid.matches('\n').count() + 1 }
    });
    (text, error)
}

/// For files in which every character counts, such as a manifest.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, EncodingError> {
    let (text, error) = decode_lossy(bytes);
    error.map_or(Ok(text), Err)
}

/// Whether a character could redraw a terminal, or change how the text around it is shown.
pub(crate) fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Whether a character can be inside the name of a record or a file.
pub(crate) fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | '@')
}

/// A shorter text is in nearly every call.
pub(crate) const SHORTEST_RARE_BYTES: usize = 3;

/// Of `acme`, `contacts` and `4417`, the last is the likeliest to be rare.
pub(crate) fn rarest<'a>(texts: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let texts = texts.filter(|text| !text.is_empty());
    texts
        .max_by_key(|text| (text.len() >= SHORTEST_RARE_BYTES, text.contains(|c: char| c.is_ascii_digit()), text.len()))
}

/// Whether `text` has `name`, and not as part of a longer one: `P-12` does not have `P-1`.
pub(crate) fn has_name(text: &str, name: &str) -> bool {
    // In JSON a line starts after `\n`.
    let starts = |before: &str| !before.ends_with(char::is_alphanumeric) || before.ends_with("\\n");
    let stands_alone = |(at, _)| starts(&text[..at]) && !text[at + name.len()..].starts_with(char::is_alphanumeric);
    !name.is_empty() && text.contains(name) && text.match_indices(name).any(stands_alone)
}

/// At most `limit` characters of `text` on one line, with `…` where it was cut.
///
/// Control and direction characters become spaces: they could redraw a terminal or forge a line of a note.
pub(crate) fn one_line(text: &str, limit: usize) -> String {
    let is_blank = |c: char| c.is_whitespace() || is_control(c);
    let words = text.split(is_blank).filter(|word| !word.is_empty());
    let mut characters = words.flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
    let mut line: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// At most `limit` characters of text that has yet to be redacted. The cut leaves no half of a word or of a spaced
/// number, which would have lost the shape that marks it as private.
pub(crate) fn cut_whole(text: &str, limit: usize) -> &str {
    let Some((cut, _)) = text.char_indices().nth(limit) else { return text };
    let whole_words = text[..cut].trim_end_matches(|c: char| c.is_ascii_graphic());
    whole_words.trim_end_matches(|c: char| c.is_ascii_digit() || " ()+-".contains(c))
}

/// The start of text that has yet to be redacted, on one line, for a message.
pub(crate) fn excerpt(text: &str, limit: usize) -> String {
    let kept = cut_whole(text, limit);
    one_line(kept, limit) + if kept.len() < text.len() { "…" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "{\"tool\":\"café\"}";
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let marked: [[&[u8]; 2]; 3] = [[b"\xEF\xBB\xBF", text.as_bytes()], [b"\xFF\xFE", &little], [b"\xFE\xFF", &big]];
        for marked in marked {
            assert_eq!(decode(&marked.concat()).unwrap(), text);
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert_eq!(decode(b"a\ncaf\xE9").unwrap_err().to_string(), "line 2 is not valid UTF-8; save the file as UTF-8");
    }

    #[test]
    fn one_line_drops_controls_and_marks_a_cut() {
        assert_eq!(one_line(" a\n\u{1b}[2Jb\u{202E}c ", 20), "a [2Jb c");
        assert_eq!(one_line("abcdef", 4), "abc…");
        assert_eq!(one_line("abcd", 4), "abcd");
    }
}
