//! Lines in a document's text: where a value can be taken to end, and where a message points.

use super::parallel::SHARE_BYTES;
use crate::analysis::trace::InputProblem;
use crate::analysis::trace::text::excerpt;

const MAX_REASON_CHARACTERS: usize = 300;

/// What joined files, padded files and JSON text sequences have between their values.
pub(super) fn is_filler(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{FEFF}' | '\0' | '\u{1A}' | '\u{1E}')
}

pub(super) fn first_line(text: &str) -> &str {
    &text[..memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len())]
}

pub(super) fn opens_a_block(line: &str) -> bool {
    matches!(line.trim_end(), "{" | "[")
}

/// The first line, and if that opens an indented value, the lines up to its end.
pub(super) fn first_entry(text: &str) -> &str {
    let first = first_line(text);
    if !opens_a_block(first) {
        return first;
    }
    let mut lines = text.split_inclusive('\n');
    let opening = lines.next().map_or(0, str::len);
    let inside = lines.take_while(|line| line.starts_with([' ', '\t', '\r', '\n', '}', ']']));
    &text[..opening + inside.map(str::len).sum::<usize>()]
}

/// JSON Lines in pieces that each start with a record; any other text whole.
pub(super) fn pieces(text: &str) -> Vec<&str> {
    let first = first_line(text);
    if !(first.starts_with('{') && first.trim_end().ends_with('}')) {
        return vec![text];
    }
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some(gap) = rest.as_bytes().get(SHARE_BYTES..).and_then(|tail| memchr::memmem::find(tail, b"\n{")) {
        let (piece, after) = rest.split_at(SHARE_BYTES + gap + 1);
        pieces.push(piece);
        rest = after;
    }
    pieces.push(rest);
    pieces
}

/// Each problem with the place in `text` that has its address, from the top down.
pub(super) fn locate(text: &str, mut problems: Vec<(usize, InputProblem)>) -> impl Iterator<Item = InputProblem> {
    problems.sort_by_key(|(address, _)| *address);
    let text = text.as_bytes();
    let (mut counted, mut line, mut line_start) = (0, 1, 0);
    problems.into_iter().map(move |(address, problem)| {
        let offset = address.saturating_sub(text.as_ptr().addr()).clamp(counted, text.len());
        for newline in memchr::memchr_iter(b'\n', &text[counted..offset]) {
            (line, line_start) = (line + 1, counted + newline + 1);
        }
        counted = offset;
        let reason = excerpt(&problem.message, MAX_REASON_CHARACTERS);
        let message = if text[line_start..offset].iter().rev().all(u8::is_ascii_whitespace) {
            format!("line {line}: {reason}")
        } else {
            format!("line {line}, column {}: {reason}", offset - line_start + 1)
        };
        InputProblem { message, ..problem }
    })
}
