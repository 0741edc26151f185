//! Records each call: in the log, and in a file, spans, metrics and webhooks if asked. None of it delays the call.

mod metrics;
mod notifier;
mod spans;

use std::fs::File;
use std::io::{self, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use opentelemetry_sdk::trace::SdkTracer;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio_util::task::TaskTracker;

use self::metrics::Metrics;
pub use self::notifier::Notifier;
use super::Mode;
use super::call::Call;
use super::refusal::Refusal;
use super::unchecked::Unchecked;
use crate::analysis::detect::Facts;
use crate::analysis::redact::Redactor;
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{PlainCall, ToolCall};

const TIME_TO_FLUSH: Duration = Duration::from_secs(5);
const MAX_NAME_CHARS: usize = 200;
/// Past this many calls that are still to be written, later ones are left out, so that memory stays bounded.
const BACKLOG: usize = 4096;
const MAX_UNKNOWN_TOOLS: usize = 4096;

/// A call that has ended.
pub(super) struct FinishedCall {
    pub call: Call,
    pub actions: Actions,
}

/// What the gate did about a call or, when it only observes, would have done.
#[derive(Default)]
pub(super) struct Actions {
    pub held: bool,
    pub filled_version: bool,
    pub would_probe: bool,
    pub refusal: Option<Refusal>,
    pub unchecked: Option<Unchecked>,
    pub facts: Option<Facts>,
}

pub struct Outputs {
    pub record: Option<File>,
    pub tracer: Option<SdkTracer>,
    pub metrics: Option<TcpListener>,
    pub notifier: Option<Notifier>,
    pub redactor: Redactor,
}

enum Work {
    Record(Box<FinishedCall>, OwnedSemaphorePermit),
    Flush(oneshot::Sender<()>),
}

pub struct Recorder {
    mode: Mode,
    work: mpsc::Sender<Work>,
    keeps_every_call: bool,
    metrics: Option<Arc<Metrics>>,
    deliveries: TaskTracker,
}

impl Recorder {
    /// Call it inside the runtime.
    pub fn start(mode: Mode, mut outputs: Outputs) -> io::Result<Self> {
        let metrics = outputs.metrics.take().map(|listener| Metrics::serve(listener, mode)).transpose()?;
        let ((work, mut queue), deliveries) = (mpsc::channel(BACKLOG), TaskTracker::new());
        let keeps_every_call = outputs.record.is_some() || outputs.tracer.is_some();
        let mut thread = RecorderThread {
            mode,
            outputs,
            runtime: Handle::current(),
            deliveries: deliveries.clone(),
            unknown_tools: LruCache::new(MAX_UNKNOWN_TOOLS),
        };
        std::thread::Builder::new().name("recorder".into()).spawn(move || {
            while let Some(work) = queue.blocking_recv() {
                match work {
                    Work::Record(finished, _capacity) => thread.record(&finished),
                    Work::Flush(done) => _ = done.send(()),
                }
            }
        })?;
        Ok(Self { mode, work, keeps_every_call, metrics, deliveries })
    }

    pub(super) fn counts_writes(&self) -> bool {
        self.metrics.is_some()
    }

    /// The call keeps its share of the gate's capacity until it has been written.
    pub(super) fn record(&self, finished: FinishedCall, capacity: OwnedSemaphorePermit) {
        self.metrics.iter().for_each(|metrics| metrics.count(&finished));
        let Actions { held, filled_version, would_probe, unchecked, ref refusal, .. } = finished.actions;
        let is_notable = refusal.is_some()
            || unchecked.is_some()
            || self.mode == Mode::Observe && (held || filled_version || would_probe);
        if (is_notable || self.keeps_every_call) && self.work.try_send(Work::Record(finished.into(), capacity)).is_err()
        {
            tracing::error!("a call was left out of the record, which cannot be written fast enough");
        }
    }

    pub(super) async fn flush(&self) {
        let (done, written) = oneshot::channel();
        let all = async {
            self.work.send(Work::Flush(done)).await.ok();
            written.await.ok();
            self.deliveries.close();
            self.deliveries.wait().await;
        };
        if tokio::time::timeout(TIME_TO_FLUSH, all).await.is_err() {
            tracing::warn!("the last calls could not be recorded or sent in time");
        }
    }
}

/// Has a thread of its own, since redacting and writing take long.
struct RecorderThread {
    mode: Mode,
    outputs: Outputs,
    runtime: Handle,
    /// Those that have been logged.
    unknown_tools: LruCache<String, ()>,
    deliveries: TaskTracker,
}

impl RecorderThread {
    fn record(&mut self, FinishedCall { call, actions }: &FinishedCall) {
        let Outputs { record, tracer, notifier, redactor, .. } = &mut self.outputs;
        let shown = redactor.call(&call.record);
        if let Some(Err(error)) = record.as_mut().map(|file| append(file, &shown)) {
            tracing::error!("a call could not be recorded: {error}");
        }
        let trace_id = tracer.as_ref().map(|tracer| spans::emit(tracer, &shown, &call.meta, actions));

        let tool = one_line(&shown.tool, MAX_NAME_CHARS);
        if let Some(refusal) = &actions.refusal {
            let resource = one_line(&redactor.text(&refusal.resource), MAX_NAME_CHARS);
            let did = if self.mode == Mode::Enforce { "refused" } else { "would have refused" };
            let title = format!("{did} {tool} on {resource}: {}", refusal.reason.name());
            tracing::warn!("{title}");
            if let Some(delivery) = notifier.as_ref().and_then(|it| it.delivery(&title, &resource, &shown, trace_id)) {
                self.deliveries.spawn_on(delivery, &self.runtime);
            }
        }
        if let Some(why) = actions.unchecked {
            let was_logged = why == Unchecked::UnknownEffect && self.unknown_tools.insert(tool.clone(), ()).is_some();
            if !was_logged {
                tracing::warn!("passed {tool} unchecked ({}): {}", why.name(), why.explanation());
            }
        }
        let omissions = [
            (actions.held, "until an earlier call on its resource had ended", "held"),
            (actions.filled_version, "the version from its read", "given"),
            (actions.would_probe, "only if its resource is new, since it was never read", "allowed"),
        ];
        for (_, rest, verb) in omissions.into_iter().filter(|(applies, ..)| *applies && self.mode == Mode::Observe) {
            tracing::warn!("would have {verb} {tool} {rest}");
        }
    }
}

/// In one write, so that several gates can share a file.
fn append(file: &mut File, call: &ToolCall) -> io::Result<()> {
    let mut line = serde_json::to_vec(&PlainCall::from(call))?;
    line.push(b'\n');
    file.write_all(&line)
}
