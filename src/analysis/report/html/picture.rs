//! Lays out a finding: a lane for each actor, a bar for each call, and marks on the conflict.
//!
//! Time runs down the page, which suits a phone. It is not to scale: the order of all starts and ends is kept, and
//! what lies between them is labelled, so ten idle minutes and an overlap of 3 ms are both legible.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::analysis::detect::duration;
use crate::analysis::report::edges::{Edge, edges};
use crate::analysis::report::{InvolvedCall, Kind, Operation};
use crate::analysis::trace::text::one_line;

/// Holds the durations.
const GUTTER: i32 = 52;
const COLUMN: i32 = 160;
const BAR_WIDTH: i32 = COLUMN - 12;
const HEADER: i32 = 40;
const BAR_HEIGHT: i32 = 50;
const REMARK_HEIGHT: i32 = 17;
/// Between two edges while some call is running, and while none is.
const BUSY_STEP: i32 = 28;
const IDLE_STEP: i32 = 34;
const FOOTER: i32 = 8;

const ACTOR_CHARS: usize = 20;
const ACTION_CHARS: usize = 15;
const TOOL_CHARS: usize = 22;

#[derive(Debug, Serialize)]
pub(super) struct Picture {
    width: i32,
    height: i32,
    columns: usize,
    lanes: Vec<Lane>,
    bars: Vec<Bar>,
    /// Times in which none of these calls ran.
    pauses: Vec<Band>,
    /// Times in which a call at fault ran beside another.
    overlaps: Vec<Band>,
    arrows: Vec<Arrow>,
}

#[derive(Debug, Serialize)]
struct Lane {
    actor: String,
    x: i32,
    width: i32,
}

#[derive(Debug, Serialize)]
struct Bar {
    x: i32,
    y: i32,
    width: i32,
    height: i32,
    action: String,
    tool: String,
}

#[derive(Debug, Serialize)]
struct Band {
    y: i32,
    height: i32,
    lasted: Option<String>,
}

#[derive(Debug, Serialize)]
struct Arrow {
    path: String,
    label: String,
    x: i32,
    y: i32,
    is_conflict: bool,
}

impl Picture {
    pub(super) fn of(kind: Kind, calls: &[InvolvedCall]) -> Self {
        let timed = edges(calls);
        let is_timed = timed.is_some();
        let edges = timed.unwrap_or_else(|| one_after_another(calls.len()));
        let (levels, mut pauses) = levels(calls, &edges);
        pauses.retain(|_| is_timed);

        let heights: Vec<_> = edges.iter().map(|[start, end]| (levels[start], levels[end])).collect();
        let (lanes, columns) = lanes(calls, &heights);
        let bar = |((call, (top, bottom)), column): ((&InvolvedCall, (i32, i32)), i32)| Bar {
            x: GUTTER + column * COLUMN + (COLUMN - BAR_WIDTH) / 2,
            y: top,
            width: BAR_WIDTH,
            height: bottom - top,
            action: short_action(call, calls),
            tool: one_line(&call.tool_name, TOOL_CHARS),
        };
        let bars: Vec<Bar> = calls.iter().zip(heights).zip(columns).map(bar).collect();
        let width = lanes.last().map_or(GUTTER, |lane| lane.x + lane.width);
        Self {
            width,
            height: levels.values().max().unwrap_or(&HEADER) + FOOTER,
            columns: usize::try_from((width - GUTTER) / COLUMN).unwrap_or_default(),
            overlaps: Vec::from_iter(overlap(calls, &edges, &levels)),
            arrows: basis(kind, calls, &bars).into_iter().chain(harm_arrow(kind, calls, &bars)).collect(),
            lanes,
            bars,
            pauses,
        }
    }
}

impl Bar {
    fn middle(&self) -> i32 {
        self.x + self.width / 2
    }

    fn bottom(&self) -> i32 {
        self.y + self.height
    }
}

/// A long value keeps the part that tells it from the other calls' values.
fn short_action(call: &InvolvedCall, all: &[InvolvedCall]) -> String {
    fn parts(call: &InvolvedCall) -> (&str, &str) {
        call.action.split_once(' ').unwrap_or((&call.action, ""))
    }
    let (verb, value) = parts(call);
    let (length, room) = (value.chars().count(), ACTION_CHARS.saturating_sub(verb.chars().count() + 2));
    let in_common = |other: &str| value.chars().zip(other.chars()).take_while(|(a, b)| a == b).count();
    let others = all.iter().map(|other| parts(other).1).filter(|other| *other != value);
    match others.map(in_common).max() {
        Some(common) if length > room + 1 && common >= room && room > 2 => {
            let rest = String::from_iter(value.chars().skip((common - 1).min(length - room)));
            format!("{verb} …{}", one_line(&rest, room))
        }
        _ => one_line(&call.action, ACTION_CHARS),
    }
}

/// Calls with no times are still in order.
fn one_after_another(calls: usize) -> Vec<[Edge; 2]> {
    let instants = (0..).filter_map(|second| DateTime::from_timestamp(second, 0));
    instants.take(calls).map(Edge::of_instant).collect()
}

/// How far down each edge is, and the pauses among them.
fn levels(calls: &[InvolvedCall], edges: &[[Edge; 2]]) -> (BTreeMap<Edge, i32>, Vec<Band>) {
    let mut levels: BTreeMap<Edge, i32> = edges.iter().flatten().map(|edge| (*edge, HEADER)).collect();
    let (order, mut pauses): (Vec<Edge>, _) = (levels.keys().copied().collect(), Vec::new());
    for (above, edge) in order.iter().zip(order.iter().skip(1)) {
        let is_idle = !edges.iter().any(|[start, end]| start <= above && edge <= end);
        let ending = calls.iter().zip(edges).filter(|(_, [_, end])| end == edge);
        let room = |call: &InvolvedCall| BAR_HEIGHT + if call.remark.is_some() { REMARK_HEIGHT } else { 0 };
        let least = levels[above] + if is_idle { IDLE_STEP } else { BUSY_STEP };
        let level = ending.map(|(call, [start, _])| levels[start] + room(call)).fold(least, i32::max);
        if is_idle {
            pauses.push(Band { y: levels[above], height: IDLE_STEP, lasted: between(above.time, edge.time) });
        }
        levels.insert(*edge, level);
    }
    (levels, pauses)
}

/// The lanes, and each call's column. An actor whose calls overlap has a lane of several columns.
fn lanes(calls: &[InvolvedCall], heights: &[(i32, i32)]) -> (Vec<Lane>, Vec<i32>) {
    let (mut lanes, mut columns, mut first) = (Vec::new(), vec![0; calls.len()], 0);
    let actors = calls.iter().enumerate().filter(|(n, call)| calls[..*n].iter().all(|seen| seen.actor != call.actor));
    for (_, InvolvedCall { actor, .. }) in actors {
        let mut busy_until = BTreeMap::<i32, i32>::new();
        for (n, (top, bottom)) in heights.iter().enumerate().filter(|(n, _)| calls[*n].actor == *actor) {
            let is_free = |column: &i32| busy_until.get(column).is_none_or(|until| until < top);
            columns[n] = (first..).find(is_free).unwrap_or(first);
            busy_until.insert(columns[n], *bottom);
        }
        let next = busy_until.keys().last().map_or(first, |last| last + 1);
        let (x, width) = (GUTTER + first * COLUMN, (next - first) * COLUMN);
        lanes.push(Lane { actor: one_line(actor, ACTOR_CHARS), x, width });
        first = next;
    }
    (lanes, columns)
}

/// Where two calls at fault overlap or, failing that, one such call and any other.
fn overlap(calls: &[InvolvedCall], edges: &[[Edge; 2]], levels: &BTreeMap<Edge, i32>) -> Option<Band> {
    let pairs = (0..calls.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
    let shared = pairs.map(|(a, b)| {
        let at_fault = u8::from(calls[a].at_fault) + u8::from(calls[b].at_fault);
        (at_fault, edges[a][0].max(edges[b][0]), edges[a][1].min(edges[b][1]))
    });
    let (_, from, to) = shared.filter(|(at_fault, from, to)| *at_fault > 0 && from.time < to.time).max()?;
    Some(Band { y: levels[&from], height: levels[&to] - levels[&from], lasted: between(from.time, to.time) })
}

/// From a read down to the write that was made from it.
fn basis(kind: Kind, calls: &[InvolvedCall], bars: &[Bar]) -> Option<Arrow> {
    let is_conflict = match kind {
        Kind::StaleWrite | Kind::PartialOverwrite => true,
        Kind::LostUpdate | Kind::VersionConflict => false,
        _ => return None,
    };
    let is_author = |call: &InvolvedCall| call.at_fault && (is_conflict || call.remark.is_none());
    let write = calls.iter().rposition(is_author)?;
    let is_own_read = |call: &InvolvedCall| call.operation == Operation::Read && call.actor == calls[write].actor;
    let read = calls[..write].iter().rposition(is_own_read)?;
    let (from, to) = (&bars[read], &bars[write]);
    let age = calls[read].end_timestamp.zip(calls[write].timestamp).and_then(|(read, write)| between(read, write));
    (from.x == to.x).then(|| Arrow {
        path: format!("M{} {}V{}", from.x + 20, from.bottom(), to.y - 2),
        label: age.map_or_else(|| "from this read".to_owned(), |age| format!("read is {age} old")),
        x: from.x + 29,
        y: to.y - 13,
        is_conflict,
    })
}

/// From the call that does harm to the one that it harms, where an overlap does not show that already.
fn harm_arrow(kind: Kind, calls: &[InvolvedCall], bars: &[Bar]) -> Option<Arrow> {
    let culprit = |is_remarked| calls.iter().rposition(|call| call.at_fault && call.remark.is_some() == is_remarked);
    let (from, to, label) = match kind {
        Kind::LostUpdate => (culprit(false)?, culprit(true)?, "overwrites"),
        Kind::DuplicateEffect => (culprit(true)?, culprit(false)?, "repeats"),
        Kind::ContextHijack => (culprit(true)?, calls.len() - 1, "misdirects"),
        _ => return None,
    };
    let (from, to) = (&bars[from], &bars[to]);
    let (near, far, y) = match () {
        () if to.bottom() < from.y => (from.y, to.bottom() + 2, to.bottom() + 22),
        () if from.bottom() < to.y => (from.bottom(), to.y - 2, to.y - 13),
        () => return None,
    };
    let path = if from.x == to.x {
        format!("M{} {near}V{far}", to.middle())
    } else {
        let side = if from.x < to.x { from.x + from.width } else { from.x };
        format!("M{side} {}H{}V{far}", from.y + BAR_HEIGHT / 2, to.middle())
    };
    Some(Arrow { path, label: label.to_owned(), x: to.middle() + 8, y, is_conflict: true })
}

/// Short enough for the gutter. `None` if no time passed, or if a call never ended.
fn between(from: DateTime<Utc>, to: DateTime<Utc>) -> Option<String> {
    let lasted = duration((to - from).num_nanoseconds().filter(|nanos| *nanos > 0)?);
    Some(lasted.replace("minutes", "min").replace("hours", "h").replace("under ", "<"))
}
