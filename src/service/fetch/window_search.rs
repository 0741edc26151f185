//! Searching a window from one instant outwards.
//!
//! No store can sort by distance from an instant, and Tempo cannot page. So the window is searched in slices, the
//! nearest first, and a slice with too many matches is halved. Slices lie on a fixed grid, so that incidents with
//! slightly different windows ask the same questions and can share the answers.

use chrono::{DateTime, TimeDelta, Utc};

use crate::vendors::sources::{Found, Hit, Window};

/// Tempo takes times in whole seconds.
const THINNEST_SLICE: TimeDelta = TimeDelta::seconds(1);
const FINEST_GRID_SECONDS: u64 = 64;
/// Well inside Tempo's limit of a week, even when widened to the grid.
const LONGEST_SEARCH: TimeDelta = TimeDelta::hours(72);

pub(super) struct WindowSearch {
    pub window: Window,
    anchor: Window,
    /// Both are kept farthest first.
    slices: Vec<Window>,
    hits: Vec<Hit>,
    /// A slice that cannot be halved had more matches than it showed.
    pub overflowed: bool,
}

impl WindowSearch {
    /// Starts with a few slices, for a search that may match much of the store.
    pub fn in_slices(window: Window, anchor: DateTime<Utc>) -> Self {
        Self::new(window, anchor, slices(window))
    }

    /// Starts with as few as may be, for a search that should match little.
    pub fn at_once(window: Window, anchor: DateTime<Utc>) -> Self {
        Self::new(window, anchor, fewest_slices(window))
    }

    fn new(window: Window, anchor: DateTime<Utc>, slices: Vec<Window>) -> Self {
        let mut search = Self { window, anchor: Window::at(anchor), slices, hits: Vec::new(), overflowed: false };
        search.sort();
        search
    }

    /// The nearest slice that has not been searched.
    pub fn next_slice(&mut self) -> Option<Window> {
        self.slices.pop()
    }

    /// If the anchor is the window's start: every hit that began before this time has been given out.
    pub fn searched_until(&self) -> DateTime<Utc> {
        self.slices.last().map_or(self.window.to, |slice| slice.from.min(self.window.to))
    }

    /// Takes a slice's result, and gives the hits that no slice still to be searched can beat, nearest first.
    pub fn advance(&mut self, slice: Window, found: &Found) -> Vec<Hit> {
        let in_window = |part: Window| part.distance(self.window).is_zero();
        if found.more && slice.to - slice.from > THINNEST_SLICE {
            let middle = slice.from + (slice.to - slice.from) / 2;
            let halves = [Window { to: middle, ..slice }, Window { from: middle, ..slice }];
            self.slices.extend(halves.into_iter().filter(|&half| in_window(half)));
        } else {
            self.overflowed |= found.more;
            self.hits.extend(found.hits.iter().filter(|hit| in_window(hit.when)).cloned());
        }
        self.sort();
        let frontier = self.slices.last().map_or(TimeDelta::MAX, |slice| slice.distance(self.anchor));
        let beyond = self.hits.partition_point(|hit| hit.when.distance(self.anchor) > frontier);
        self.hits.drain(beyond..).rev().collect()
    }

    fn sort(&mut self) {
        let anchor = self.anchor;
        self.slices.sort_by_key(|slice| (-slice.distance(anchor), *slice));
        self.hits.sort_by_cached_key(|hit| (-hit.when.distance(anchor), hit.trace_id.clone()));
    }
}

/// Slices on the grid that cover `window`: one, unless that is longer than a store allows.
pub(super) fn fewest_slices(window: Window) -> Vec<Window> {
    if window.to - window.from > LONGEST_SEARCH { slices(window) } else { vec![on_grid(window)] }
}

fn slices(window: Window) -> Vec<Window> {
    let (whole, step) = (on_grid(window), grid_step(window));
    let starts = std::iter::successors(Some(whole.from), |&from| Some(from + step));
    starts.take_while(|&from| from < whole.to).map(|from| Window { from, to: from + step }).collect()
}

/// `window`, widened to the grid that suits its length.
fn on_grid(window: Window) -> Window {
    let step = grid_step(window).num_seconds();
    let line = |index: i64| DateTime::from_timestamp(index * step, 0);
    Window {
        from: line(window.from.timestamp().div_euclid(step)).unwrap_or(window.from),
        to: line(window.to.timestamp().div_euclid(step) + 1).unwrap_or(window.to),
    }
}

/// A power of two, so that halves are on a grid too, of at least a quarter of the window.
fn grid_step(window: Window) -> TimeDelta {
    let quarter = (window.to - window.from).num_seconds().unsigned_abs() / 4;
    TimeDelta::seconds(quarter.max(FINEST_GRID_SECONDS).next_power_of_two().cast_signed())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(second: i64) -> DateTime<Utc> {
        DateTime::from_timestamp(1_772_445_600 + second, 0).unwrap()
    }

    proptest! {
        #[test]
        fn finds_every_trace_in_the_window_nearest_first(
            seconds in prop::collection::btree_set(-500..2500_i64, 0..80),
            anchor in 0..2000_i64,
        ) {
            let mut search = WindowSearch::in_slices(Window { from: at(0), to: at(2000) }, at(anchor));
            let mut seen = Vec::<i64>::new();
            while let Some(slice) = search.next_slice() {
                let matches = seconds.iter().filter(|&&second| (slice.from..slice.to).contains(&at(second)));
                let hit = |&second: &i64| Hit { trace_id: second.to_string(), when: Window::at(at(second)), project: None, excerpt: None };
                let hits: Vec<_> = matches.take(4).map(hit).collect();
                let ready = search.advance(slice, &Found { more: hits.len() == 4, hits, skipped_projects: false });
                seen.extend(ready.iter().map(|hit| hit.trace_id.parse::<i64>().unwrap()));
            }
            prop_assert!(seen.is_sorted_by_key(|second| (second - anchor).abs()));
            seen.sort_unstable();
            prop_assert_eq!(seen, seconds.range(0..=2000).copied().collect::<Vec<_>>());
        }
    }
}
