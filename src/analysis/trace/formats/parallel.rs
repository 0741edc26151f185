//! Reading the parts of a document on every core.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use rayon::Scope;
use rayon::prelude::*;

use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::span::RawSpan;

/// Less than this is read sooner than it is handed to another thread.
pub(super) const SHARE_BYTES: usize = 128 << 10;

/// How many shares a core gets, so that a slow one can leave some of its own to the others.
const SHARES_PER_CORE: usize = 8;

const BATCH_SPANS: usize = 256;

/// What `read` makes of each run of `items`, in order. `bytes` is the size of their text.
pub(super) fn shares<T: Sync, R: Send>(items: &[T], bytes: usize, read: impl Fn(&[T]) -> R + Sync + Send) -> Vec<R> {
    if bytes < 2 * SHARE_BYTES {
        return vec![read(items)];
    }
    let shares = (bytes / SHARE_BYTES).min(rayon::current_num_threads() * SHARES_PER_CORE);
    items.par_chunks(items.len().div_ceil(shares).max(1)).map(read).collect()
}

/// Collects the spans that `find` pushes, on other threads while it looks for more.
pub(super) fn collect<'a, R>(find: impl FnOnce(&mut SpanBatcher<'a, '_, '_>) -> R) -> (R, Vec<Collector>) {
    let (finished, collected) = mpsc::channel();
    let waiting = AtomicUsize::new(0);
    let (found, own) = rayon::in_place_scope(|scope| {
        let (own, batch) = (Collector::default(), Vec::new());
        let mut batcher = SpanBatcher { own, batch, waiting: &waiting, finished, collected: &collected, scope };
        let found = find(&mut batcher);
        let SpanBatcher { mut own, batch, .. } = batcher;
        batch.into_iter().for_each(|span| own.add(span));
        (found, own)
    });
    (found, [own].into_iter().chain(collected).collect())
}

/// Spans on their way to other threads. Their order is lost, which for spans means nothing.
pub(super) struct SpanBatcher<'a: 'scope, 'r, 'scope> {
    /// The finding thread's collector.
    pub(super) own: Collector,
    batch: Vec<RawSpan<'a>>,
    waiting: &'scope AtomicUsize,
    finished: Sender<Collector>,
    collected: &'r Receiver<Collector>,
    scope: &'r Scope<'scope>,
}

impl<'a> SpanBatcher<'a, '_, '_> {
    pub(super) fn push(&mut self, span: RawSpan<'a>) {
        self.batch.push(span);
        if self.batch.len() < BATCH_SPANS {
            return;
        }
        // Joining them now lets later spans reuse their room, which at the end would be needed twice.
        self.own.append_all(self.collected.try_iter().collect());
        let batch = std::mem::replace(&mut self.batch, Vec::with_capacity(BATCH_SPANS));
        let (waiting, finished) = (self.waiting, self.finished.clone());
        let collect = move || {
            let mut collector = Collector::default();
            batch.into_iter().for_each(|span| collector.add(span));
            waiting.fetch_sub(1, Ordering::Relaxed);
            // The receiver outlives the scope.
            finished.send(collector).ok();
        };
        // When the others fall behind this thread helps, which also bounds the memory that batches take.
        if waiting.fetch_add(1, Ordering::Relaxed) >= rayon::current_num_threads() {
            collect();
        } else {
            self.scope.spawn(move |_| collect());
        }
    }
}
