//! Reads a summary's period in slices, one source after another, and keeps only what the summary needs of each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, SecondsFormat, Utc};

use super::Pipeline;
use super::slices::{Slice, SliceReader};
use super::summarize::{Reviewed, SummaryRequest};
use crate::analysis::analyze;
use crate::analysis::anomaly::{self, Dimension, Flag, Flagged};
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Gap, GapKind, Options};
use crate::analysis::trace::{History, Recording, ToolCall};
use crate::service::fetch::{AnalyzedTraces, FetchRequest};
use crate::service::store::{self, Store};
use crate::telemetry::UnreadReason;
use crate::vendors::http::Failure;
use crate::vendors::off_thread;
use crate::vendors::webhooks::{Clues, Window};

/// A fault this near a slice's end is left to the next, which may hold the read that proves it.
const AFTERMATH: Duration = Duration::from_mins(5);
/// As many as can be fetched whole in the time of one fetch.
const MAX_TRACES_IN_SLICE: usize = 2000;
const MAX_FLAGGED_SESSIONS: usize = 10_000;
const LONGEST_READING: Duration = Duration::from_hours(6);

/// A period, and what has been made of it so far.
pub(super) struct PeriodReader {
    period: Range<DateTime<Utc>>,
    manifest: Arc<Manifest>,
    dimension: Dimension,
    flags: Arc<[Flag]>,
    began: Instant,
    /// One for each source that is still to be read.
    readers: VecDeque<SliceReader>,
    /// The faults that the first of them has shown are counted from this bound on.
    counted_from: Bound<DateTime<Utc>>,
    /// By a hash, since a busy fortnight has millions.
    sessions: HashSet<u64>,
    hasher: RandomState,
    /// By session.
    flagged: BTreeMap<String, Flagged>,
    unmatched: Vec<Flag>,
    gaps: Vec<Gap>,
    /// What was given up on, for the metrics.
    pub unread: Vec<(Range<DateTime<Utc>>, UnreadReason)>,
}

/// Why the reading has stopped short of the period's end. Another call of `read` goes on from there.
pub(super) enum Interruption {
    LimitedSource { failure: Failure, made_progress: bool },
    Database(store::Error),
}

impl PeriodReader {
    /// `None` if there is no source.
    pub fn new(pipeline: &Pipeline, request: &SummaryRequest, manifest: Arc<Manifest>) -> Option<Self> {
        let (from, to) = request.from.zip(request.to)?;
        let clues = Clues::of_service(&request.service);
        let context = pipeline.contexts.of(&clues.services);
        if context.sources.is_empty() {
            return None;
        }
        // A race may have begun in the period before, whose summary could not yet see it.
        let fetch_request =
            context.fetch_request(&clues, Window { from: from - context.settings.lookback, anchor: to, to }, true);
        // Any session may be flagged, and its events show what its agent had planned.
        let max_traces = fetch_request.max_traces.min(MAX_TRACES_IN_SLICE);
        let fetch_request =
            FetchRequest { question_limits: None, max_traces, traces_for_context: max_traces, ..fetch_request };
        let fetch_request = FetchRequest { manifest: manifest.clone(), ..fetch_request };
        let overlap = context.settings.lookback + AFTERMATH;
        let readers =
            context.sources.values().map(|source| SliceReader::new(&source.fetcher, fetch_request.clone(), overlap));
        Some(Self {
            period: from..to,
            manifest,
            dimension: pipeline.summaries.brief().dimension,
            flags: request.flagged.as_slice().into(),
            began: Instant::now(),
            readers: readers.collect(),
            counted_from: Bound::Included(from),
            sessions: HashSet::new(),
            hasher: RandomState::new(),
            flagged: BTreeMap::new(),
            unmatched: request.flagged.clone(),
            gaps: Vec::new(),
            unread: Vec::new(),
        })
    }

    /// Reads to the end. With a `store`, the findings that its reviewers have rejected are left out.
    pub async fn read(&mut self, store: Option<&Store>) -> Result<(), Interruption> {
        let mut made_progress = false;
        loop {
            let limit = self.limit_reached();
            let Some(reader) = self.readers.front_mut() else { return Ok(()) };
            if let Some(cause) = limit {
                self.skip_rest_of_source(UnreadReason::Limit, &cause, "Ask for a shorter period.");
                continue;
            }
            let before = reader.progress();
            let slice = reader.next().await;
            made_progress |= reader.progress() != before;
            let mut slice = slice.map_err(|failure| Interruption::LimitedSource { failure, made_progress })?;
            if let Some(store) = store {
                drop_rejected(&mut slice.analyzed, store).await.map_err(Interruption::Database)?;
            }
            let is_last = slice.is_last;
            self.add(slice).await;
            if is_last {
                self.next_source();
            }
        }
    }

    /// Gives up on the source that failed.
    pub fn give_up(&mut self, failure: &Failure) {
        let cause = format!("{}.", failure.message.trim_end_matches('.'));
        self.skip_rest_of_source(UnreadReason::SourceFailed, &cause, failure.reason.fix());
    }

    pub fn finish(mut self, now: DateTime<Utc>) -> Reviewed {
        if self.sessions.is_empty() && self.unread.is_empty() {
            let fix = "Check the period, and that the agents were running.";
            self.gaps.push(Gap::new(GapKind::NoToolCalls, "There are no tool calls in the period.", fix));
        }
        let mut report = analyze(&Recording::default().into_history(), &self.manifest, &Options::new(now));
        report.coverage.from = Some(self.period.start);
        report.coverage.to = Some(self.period.end);
        report.coverage.sessions = self.sessions.len();
        report.coverage.gaps = self.gaps;
        let mut sessions = Vec::from_iter(self.flagged.into_values());
        sessions.sort_by(|a, b| a.trace_id.cmp(&b.trace_id));
        Reviewed { report, sessions, unmatched: self.unmatched }
    }

    fn limit_reached(&self) -> Option<String> {
        if self.flagged.len() >= MAX_FLAGGED_SESSIONS {
            return Some(format!("The reading stopped at {MAX_FLAGGED_SESSIONS} flagged sessions."));
        }
        let longest = humantime::format_duration(LONGEST_READING);
        (self.began.elapsed() >= LONGEST_READING).then(|| format!("The reading stopped after {longest}."))
    }

    fn skip_rest_of_source(&mut self, reason: UnreadReason, cause: &str, fix: &str) {
        let unread = match self.counted_from {
            Bound::Excluded(time) => time..self.period.end,
            _ => self.period.clone(),
        };
        let [from, to] = [unread.start, unread.end].map(|time| time.to_rfc3339_opts(SecondsFormat::Secs, true));
        let kind = if reason == UnreadReason::SourceFailed { GapKind::SourceFailed } else { GapKind::CutShort };
        self.gaps.push(Gap::new(kind, format!("{cause} The time from {from} to {to} was not read."), fix));
        self.unread.push((unread, reason));
        self.next_source();
    }

    fn next_source(&mut self) {
        self.readers.pop_front();
        self.counted_from = Bound::Included(self.period.start);
    }

    fn add_gap(&mut self, mut gap: Gap, is_whole_period: bool) {
        // One quiet slice says nothing of the period.
        if gap.kind == GapKind::NoToolCalls {
            return;
        }
        // A cause may hold a count, which is of one slice.
        if !is_whole_period {
            gap.cause = format!("In part of the period: {}", gap.cause);
        }
        let is_told =
            |known: &Gap| known.kind == gap.kind && known.cure == gap.cure && known.inconclusive >= gap.inconclusive;
        if !self.gaps.iter().any(is_told) {
            self.gaps.push(gap);
        }
    }

    async fn add(&mut self, slice: Slice) {
        let AnalyzedTraces { mut history, mut report, .. } = slice.analyzed;
        let is_whole_period = slice.is_last && slice.period.start <= self.period.start;
        for gap in report.coverage.gaps.drain(..) {
            self.add_gap(gap, is_whole_period);
        }
        let until = if slice.is_last { slice.period.end } else { slice.period.end - AFTERMATH };
        if until <= self.period.start {
            return;
        }
        let counted = (self.counted_from, Bound::Included(until));
        report.retain_findings(|finding| finding.time_of_fault().is_none_or(|time| counted.contains(&time)));
        self.counted_from = Bound::Excluded(until);

        keep_traces_since(self.period.start, &mut history);
        self.sessions.extend(history.agent_calls().map(|call| self.hasher.hash_one(&call.session)));
        let (manifest, flags, dimension) = (self.manifest.clone(), self.flags.clone(), self.dimension);
        let ((flagged, unmatched), history) =
            off_thread(move || (anomaly::flagged((&history, &manifest, &report), &flags, dimension), history)).await;

        self.unmatched.retain(|flag| unmatched.iter().any(|other| other.id == flag.id));
        let sessions: HashMap<&str, &str> =
            history.agent_calls().map(|call| (&*call.trace_id, &*call.session)).collect();
        for later in flagged {
            let session = sessions.get(&*later.trace_id).copied().unwrap_or(&later.trace_id).to_owned();
            let merged = match self.flagged.remove(&session) {
                Some(earlier) => merge(earlier, later),
                None => later,
            };
            self.flagged.insert(session, merged);
        }
    }
}

async fn drop_rejected(analyzed: &mut AnalyzedTraces, store: &Store) -> store::Result<()> {
    let mut rejected = HashSet::new();
    for finding in &analyzed.report.findings {
        if store.is_rejected(finding).await? {
            rejected.insert(finding.finding_id.clone());
        }
    }
    analyzed.report.retain_findings(|finding| !rejected.contains(&finding.finding_id));
    Ok(())
}

/// Leaves the traces with a call at `time` or later.
fn keep_traces_since(time: DateTime<Utc>, history: &mut History) {
    let is_recent = |call: &&ToolCall| call.start.is_none_or(|start| start.to_utc() >= time);
    let traces: HashSet<_> = history.calls.iter().filter(is_recent).map(|call| call.trace_id.clone()).collect();
    history.calls.retain(|call| traces.contains(&call.trace_id));
}

/// One session as two slices saw it. The later has the last word on an anomaly that both have, since it knows whether
/// the agent recovered. The events are those of the one with the gravest anomaly.
fn merge(mut earlier: Flagged, mut later: Flagged) -> Flagged {
    earlier.anomalies.retain(|old| {
        !later.anomalies.iter().any(|new| new.kind == old.kind && new.tool == old.tool && new.detail == old.detail)
    });
    let gravest = |session: &Flagged| session.anomalies.first().map(|anomaly| (anomaly.severity, anomaly.is_proven));
    if gravest(&earlier) > gravest(&later) {
        std::mem::swap(&mut earlier, &mut later);
    }
    later.anomalies.append(&mut earlier.anomalies);
    later.anomalies.sort_by_key(|anomaly| Reverse((anomaly.severity, anomaly.is_proven)));
    later
}
