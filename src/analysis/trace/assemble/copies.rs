//! Drops repeats: overlapping exports, and a span fetched again after it ended.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash};

use foldhash::{HashMap, HashMapExt, HashSet};

use super::sort_in_place;
use crate::analysis::trace::span::Span;

/// Each span once: traced ones in time order, then logged calls in the order of their lines.
pub(super) fn distinct(mut spans: Vec<Span>) -> Vec<Span> {
    let mut is_kept = kept(&spans).into_iter();
    spans.retain(|_| is_kept.next().unwrap_or(true));
    let time = |span: &Span| (span.is_logged(), span.start.filter(|_| !span.is_logged()));
    sort_in_place(&mut spans, time, |a, b| match a.is_logged() {
        true => Ordering::Equal,
        false => (&a.id, &a.trace_id).cmp(&(&b.id, &b.trace_id)),
    });
    spans
}

/// Drops the logged calls with no id that an earlier document has too. Within one document, a repeat is a second call.
pub(super) fn drop_overlap(spans: &mut Vec<Span>, document_starts: &[usize]) {
    if document_starts.is_empty() {
        return;
    }
    let mut repeats = HashMap::<_, Repeats>::new();
    let mut is_kept = vec![true; spans.len()];
    for (index, span) in spans.iter().enumerate() {
        let Some(call) = span.execution().filter(|_| span.id.is_none() && span.start.is_some()) else { continue };
        let content = (&span.session, &span.agent, &span.origin, span.end, &call.result, &call.error);
        let document = document_starts.partition_point(|&start| start <= index);
        is_kept[index] = repeats.entry((line(span), content)).or_default().is_new(document);
    }
    drop(repeats);
    let mut is_kept = is_kept.into_iter();
    spans.retain(|_| is_kept.next().unwrap_or(true));
}

/// How often one line has been seen.
#[derive(Default)]
struct Repeats {
    document: usize,
    in_document: usize,
    most_in_any: usize,
}

impl Repeats {
    fn is_new(&mut self, document: usize) -> bool {
        self.in_document = if document == self.document { self.in_document + 1 } else { 1 };
        self.document = document;
        let is_new = self.in_document > self.most_in_any;
        self.most_in_any = self.most_in_any.max(self.in_document);
        is_new
    }
}

fn kept(spans: &[Span]) -> Vec<bool> {
    let logged = spans.iter().filter(|span| span.is_logged()).count();
    let mut best_copies = HashMap::with_capacity(spans.len() - logged);
    let mut latest_namesakes = HashMap::with_capacity(logged);
    let mut lines = HashSet::default();
    let mut is_kept = vec![true; spans.len()];
    for (index, span) in spans.iter().enumerate() {
        match span.execution().and_then(|call| call.logged.as_ref()) {
            // Logs reuse ids, so only a line that repeats a call's id, time or place, and arguments is the same call.
            Some(logged) if logged.place.is_some() || span.id.is_some() && span.start.is_some() => {
                // Few lines share an id and a time, and only those are worth comparing in full.
                let name = lines.hasher().hash_one((&span.trace_id, &span.id, span.start, logged.place));
                if let Some(namesake) = latest_namesakes.insert(name, index) {
                    lines.insert(line(&spans[namesake]));
                    is_kept[index] = lines.insert(line(span));
                }
            }
            Some(_) => {}
            None => {
                let best = best_copies.entry((&span.trace_id, &span.id)).or_insert(index);
                if *best != index {
                    let loser = if is_better(span, &spans[*best]) { std::mem::replace(best, index) } else { index };
                    is_kept[loser] = false;
                }
            }
        }
    }
    is_kept
}

/// What two logged calls must share to be one.
fn line(span: &Span) -> impl Hash + Eq {
    let call = span.execution().map(|call| (call.logged.as_ref().map(|logged| logged.place), &call.tool, &call.args));
    (&span.trace_id, &span.id, span.start, call)
}

/// The fuller copy stays. Two that are equally full may still differ, and their order must not decide.
fn is_better(copy: &Span, than: &Span) -> bool {
    let fullness = |span: &Span| {
        let parts = span.execution().map(|own| [&own.args, &own.result].map(|part| (!part.is_absent(), !part.cut)));
        (span.end, parts, span.session.is_some(), span.parent.is_some())
    };
    fullness(copy).cmp(&fullness(than)).then_with(|| format!("{copy:?}").cmp(&format!("{than:?}"))).is_gt()
}
