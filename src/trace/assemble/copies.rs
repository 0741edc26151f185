//! Drops repeats: overlapping exports, and a span fetched again after it ended.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use crate::trace::span::Span;

/// Each span once: traced ones in time order, then logged calls in the order of their lines.
pub(super) fn distinct(mut spans: Vec<Span>) -> Vec<Span> {
    let mut is_kept = kept(&spans).into_iter();
    spans.retain(|_| is_kept.next().unwrap_or(true));
    spans.sort_by(|a, b| match (a.is_logged(), b.is_logged()) {
        (false, false) => (a.start, &a.id, &a.trace_id).cmp(&(b.start, &b.id, &b.trace_id)),
        (a, b) => a.cmp(&b),
    });
    spans
}

fn kept(spans: &[Span]) -> Vec<bool> {
    let logged = spans.iter().filter(|span| span.is_logged()).count();
    let mut best_copies = HashMap::with_capacity(spans.len() - logged);
    let mut lines = HashSet::with_capacity(logged);
    let mut is_kept = vec![true; spans.len()];
    for (index, span) in spans.iter().enumerate() {
        match span.execution().and_then(|call| Some((call, call.logged.as_ref()?))) {
            // Logs reuse ids, so only a line that repeats a call's id, time or place, and arguments is the same call.
            Some((call, logged)) if logged.place.is_some() || span.id.is_some() && span.start.is_some() => {
                is_kept[index] =
                    lines.insert((&span.trace_id, &span.id, span.start, logged.place, &call.tool, &call.args.value));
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

/// The fuller copy stays. Two that are equally full may still differ, and their order must not decide.
fn is_better(copy: &Span, than: &Span) -> bool {
    let fullness = |span: &Span| {
        let parts = span.execution().map(|own| [&own.args, &own.result].map(|part| (!part.is_absent(), !part.cut)));
        (span.end, parts, span.session.is_some(), span.parent.is_some())
    };
    fullness(copy).cmp(&fullness(than)).then_with(|| format!("{copy:?}").cmp(&format!("{than:?}"))).is_gt()
}
