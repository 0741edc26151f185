//! Text as editors and shells save it.

use std::borrow::Cow;

/// Bytes that are not text in any encoding that we read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EncodingError {
    #[error("line {line} is not valid UTF-8; save the file as UTF-8")]
    NotUtf8 { line: usize },
    #[error("it starts as UTF-16 but is not valid UTF-16; save the file as UTF-8")]
    NotUtf16,
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark. Plain UTF-8 is not copied.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, EncodingError> {
    match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => utf8(rest),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // Every file that we read starts in ASCII, whose other byte in UTF-16 is zero.
        [1..=127, 0, _, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=127, 0, _, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    }
}

fn utf8(bytes: &[u8]) -> Result<Cow<'_, str>, EncodingError> {
    std::str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
        let newlines = bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        EncodingError::NotUtf8 { line: newlines + 1 }
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'_, str>, EncodingError> {
    let (pairs, []) = bytes.as_chunks::<2>() else { return Err(EncodingError::NotUtf16) };
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .map(Cow::Owned)
        .map_err(|_| EncodingError::NotUtf16)
}

/// JSON whose only fault is that long strings were cut inside a character, with each such character replaced.
pub(super) fn without_cut_characters(json: &[u8]) -> Option<String> {
    // A short string that ends in a stray byte is a word in another encoding.
    const SHORTEST_CUT_STRING: usize = 128;
    let ends_in_long_string = |text: &str| {
        let tail = text.len().checked_sub(SHORTEST_CUT_STRING).map(|start| &text.as_bytes()[start..]);
        tail.is_some_and(|tail| tail.windows(2).all(|pair| pair[1] != b'"' || pair[0] == b'\\'))
    };
    let mut text = String::new();
    for chunk in json.utf8_chunks() {
        if !text.is_empty() && !chunk.valid().starts_with('"') {
            return None;
        }
        text.push_str(chunk.valid());
        if !chunk.invalid().is_empty() {
            text.push(ends_in_long_string(chunk.valid()).then_some(char::REPLACEMENT_CHARACTER)?);
        }
    }
    Some(text)
}

/// At most `limit` characters of `text` on one line, with `…` where it was cut.
///
/// Control and direction characters become spaces: they could redraw a terminal or forge a line of a note.
pub(crate) fn one_line(text: &str, limit: usize) -> String {
    let is_blank =
        |c: char| c.is_whitespace() || c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let text = "{\"tool\":\"café\"}";
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let marked = [[b"\xEF\xBB\xBF", text.as_bytes()].concat(), [b"\xFF\xFE", &little[..]].concat()];
        for bytes in marked.iter().chain([&little, &big]) {
            assert_eq!(decode(bytes).unwrap(), text);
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
