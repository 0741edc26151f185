//! A small picture of a finding for the terminal: a lane for each actor, and a numbered bar for each call.
//!
//! Time is not to scale. Each start and end gets a column of its own, so that ten idle minutes and an overlap of
//! 3 ms are both legible.

use std::collections::BTreeSet;

use super::InvolvedCall;
use super::edges::{Edge, edges};
use crate::analysis::trace::text::one_line;

const COLUMNS_PER_INSTANT: usize = 4;

/// One string a row; none if a call has no time, or if there is only one call.
pub(super) fn draw(calls: &[InvolvedCall]) -> Vec<String> {
    let Some(bars) = bars(calls).filter(|bars| bars.len() > 1) else { return Vec::new() };
    let width = bars.iter().map(|(_, end)| end + 2).max().unwrap_or(0);

    let mut rows = Vec::<(&str, Vec<char>)>::new();
    for (number, (call, (start, end))) in (1..).zip(calls.iter().zip(bars)) {
        let is_free = |(actor, cells): &(&str, Vec<char>)| {
            *actor == call.actor && cells[start..=end].iter().all(|cell| *cell == '·')
        };
        let row = rows.iter().position(is_free).unwrap_or_else(|| {
            // An actor's calls that overlap go on rows that are next to each other.
            let below = rows.iter().rposition(|(actor, _)| *actor == call.actor).map_or(rows.len(), |row| row + 1);
            rows.insert(below, (&call.actor, vec!['·'; width]));
            below
        });
        let bar = format!("[{:=^1$}]", number, end - start - 1);
        rows[row].1.splice(start..=end, bar.chars());
    }
    let labels: Vec<String> = rows.iter().map(|(actor, _)| one_line(actor, 40)).collect();
    let indent = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
    labels
        .iter()
        .zip(&rows)
        .map(|(label, (_, cells))| format!("{label:indent$}  {}", String::from_iter(cells)))
        .collect()
}

/// The first and last column of each call.
fn bars(calls: &[InvolvedCall]) -> Option<Vec<(usize, usize)>> {
    let edges = edges(calls)?;
    let instants: BTreeSet<_> = edges.iter().flatten().collect();
    let column = |edge| 1 + instants.range::<&Edge, _>(..edge).count() * COLUMNS_PER_INSTANT;
    Some(edges.iter().map(|[start, end]| (column(start), column(end))).collect())
}
