//! Cuts long values around what differs between them, since that is where a race shows.

use foldhash::HashSet;
use serde_json::Value;

const MAX_PIECE_BYTES: usize = 200;
/// Of a value with more, the rest is left out unread.
const MAX_PIECES: usize = 20_000;

/// Replaces each value of over `limit` bytes with a text of about that length. Returns which were replaced.
pub(super) fn cut(values: Vec<&mut Value>, limit: usize) -> Vec<bool> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let texts: Vec<String> = values.iter().map(|value| text(value)).collect();
    let pieces: Vec<Vec<&str>> = texts.iter().map(|text| pieces(text)).collect();
    let sets: Vec<HashSet<&str>> = pieces.iter().map(|own| own.iter().map(|piece| essence(piece)).collect()).collect();

    let mut were_cut = Vec::new();
    for (place, value) in values.into_iter().enumerate() {
        were_cut.push(texts[place].len() > limit);
        if texts[place].len() > limit {
            let own = &sets[place];
            let is_version = |other: &&HashSet<&str>| 2 * own.intersection(other).count() >= own.len();
            let versions: Vec<_> = sets.iter().filter(is_version).collect();
            let differs = |piece: &str| versions.iter().any(|version| !version.contains(essence(piece)));
            *value = excerpt(&pieces[place], differs, limit).into();
        }
    }
    were_cut
}

/// Lines, and the items of a list, with long ones broken up.
fn pieces(text: &str) -> Vec<&str> {
    let lines = text.split_inclusive('\n').flat_map(|line| line.split_inclusive("\\n"));
    let mut pieces = Vec::new();
    for mut piece in lines.flat_map(|line| line.split_inclusive([',', '}'])).take(MAX_PIECES) {
        while !piece.is_empty() {
            let (head, rest) = piece.split_at(piece.floor_char_boundary(MAX_PIECE_BYTES));
            pieces.push(head);
            piece = rest;
        }
    }
    pieces
}

/// A piece without its line ending, or a line number that a tool put before it.
fn essence(piece: &str) -> &str {
    let piece = piece.trim_end_matches("\\n").trim();
    piece.split_once(['\t', '→']).filter(|(number, _)| number.parse::<u32>().is_ok()).map_or(piece, |(_, line)| line)
}

/// The first and last pieces, those that differ with their neighbours, and then more from the start.
fn excerpt(pieces: &[&str], differs: impl Fn(&str) -> bool, limit: usize) -> String {
    let last = pieces.len() - 1;
    let differing = || (0..=last).filter(|&place| differs(pieces[place]));
    let neighbours = differing().flat_map(|place| [place.saturating_sub(1), last.min(place + 1)]);
    let (mut is_kept, mut room) = (vec![false; pieces.len()], limit);
    for place in [0, last].into_iter().chain(differing()).chain(neighbours).chain(0..last) {
        if room > 0 && !std::mem::replace(&mut is_kept[place], true) {
            room = room.saturating_sub(pieces[place].len());
        }
    }
    let mut text = String::new();
    for (place, piece) in pieces.iter().enumerate() {
        if is_kept[place] {
            text.push_str(piece);
        } else if is_kept[place - 1] {
            text.push_str(" […] ");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_differs_in_the_middle_of_two_long_documents_is_kept() {
        let document = |price| (0..900).map(move |n| format!("item {n} costs {}\n", if n == 451 { price } else { 1 }));
        let mut read = json!(document(70).collect::<String>());
        let mut write = json!({ "path": "prices.txt", "content": document(85).collect::<String>() });
        let mut short = json!({ "ok": true });
        assert_eq!(cut(vec![&mut read, &mut write, &mut short], 400), [true, true, false]);

        let [read, write] = [read, write].map(|value| value.as_str().unwrap().to_owned());
        assert!(read.contains("item 451 costs 70") && read.contains("[…]") && read.len() < 500, "{read}");
        assert!(write.contains("item 451 costs 85") && write.contains("prices.txt"), "{write}");
        assert_eq!(short, json!({ "ok": true }));
    }
}
