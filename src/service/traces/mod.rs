//! The built-in trace store. [`Receiver`] fills it, and [`BuiltInStore`] reads it as any other source is read.

mod neighbours;
mod receiver;
mod terms;

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;

pub use self::neighbours::Interests;
pub use self::receiver::{Receipt, Receiver, Refusal};
pub use self::terms::Terms;
use crate::analysis::trace::{Recording, StoredSpan};
use crate::service::store::{self, Holder, Json, Store, StoredTrace};
use crate::vendors::http::{Failure, Reason};
use crate::vendors::off_thread;
use crate::vendors::sources::{Extent, Found, Hit, Lookup, Search, Service, Spans, Target, TraceStore, Window};

/// The most that is read at once.
const MAX_LOADED_BYTES: usize = 64 << 20;
/// A trace has a row in the index for each request and each minute in which it holds a term.
const ROWS_PER_TRACE: usize = 8;

/// Whole traces, by their ids.
pub type Traces = BTreeMap<String, Spans>;

#[derive(Clone)]
pub struct BuiltInStore {
    store: Store,
    pub terms: Terms,
}

impl BuiltInStore {
    /// `store` must redact as it did when it was filled.
    pub fn new(store: Store) -> Self {
        Self { terms: Terms::new(store.redactor()), store }
    }

    /// A name as the stored calls spell it, whether it is given raw or redacted.
    pub fn as_stored(&self, name: &str) -> String {
        self.store.redactor().map_or(name.into(), |redactor| redactor.as_stored(name))
    }

    /// Those of the traces that are stored. Also returns the ids that there was no room for, which are among the last.
    pub async fn load(&self, ids: &[String]) -> store::Result<(Traces, Vec<String>)> {
        let (traces, unread) = self.store.traces(ids, MAX_LOADED_BYTES).await?;
        let parse = |mut trace: StoredTrace| {
            let texts = std::mem::take(&mut trace.spans);
            let spans = Vec::from_iter(texts.iter().flat_map(Json::parse::<StoredSpan>));
            // A newer replica may store what this one cannot read.
            trace.is_cut |= spans.len() < texts.len();
            (trace, spans)
        };
        let traces: Vec<_> = off_thread(move || traces.into_iter().map(parse).collect()).await;

        let tools = traces.iter().flat_map(|(_, spans)| spans).filter_map(StoredSpan::tool);
        let tools = BTreeSet::from_iter(tools.map(|tool| tool.as_str()).filter(|tool| !tool.contains('\0')));
        let definitions = self.store.tool_definitions(&Vec::from_iter(tools)).await?;
        let redactor = self.store.redactor().cloned();
        let join = move |(StoredTrace { id, bytes, is_cut, arrived, .. }, spans)| {
            let extent = if is_cut { Extent::Cut } else { Extent::Whole };
            let spans = Spans::new(Recording::from_stored(spans, &definitions), extent, bytes);
            (id, Spans { arrived: Some(arrived), redacted_by: redactor.clone(), ..spans })
        };
        Ok((off_thread(move || traces.into_iter().map(join).collect()).await, unread))
    }

    async fn find(&self, search: &Search) -> store::Result<Found> {
        let Search { target, services, window, limit } = search;
        let Self { terms, store } = self;
        let terms: Vec<i64> = match target {
            Target::Sessions(sessions) => sessions.iter().map(|it| terms.of_session(&self.as_stored(it))).collect(),
            Target::Values(keys) => keys.iter().map(|key| terms.of_key(&self.as_stored(key))).collect(),
            Target::ToolCalls if !services.is_empty() => {
                services.iter().map(|service| terms.of_service(&store.redacted(service))).collect()
            }
            Target::ToolCalls | Target::OtherServices => vec![Terms::ANY_CALL],
        };
        let max_rows = limit.saturating_mul(ROWS_PER_TRACE);
        let holders = self.store.holders(&terms, *window, max_rows).await?;
        let (mut times, is_full) = (BTreeMap::<String, Window>::new(), holders.len() >= max_rows);
        for Holder { trace_id, when } in holders {
            times.entry(trace_id).and_modify(|known| *known = known.spanning(when)).or_insert(when);
        }
        let (more, mut times) = (is_full || times.len() > *limit, Vec::from_iter(times));
        times.sort_by_key(|(_, when)| std::cmp::Reverse(when.to));
        times.truncate(*limit);

        // A search that finds too many is made again in halves, and a session's traces are mostly held already.
        let is_wanted = !more && !matches!(target, Target::Sessions(_));
        let ids = Vec::from_iter(times.iter().filter(|_| is_wanted).map(|(id, _)| id.clone()));
        let (mut traces, _) = self.load(&ids).await?;
        let hit = |(trace_id, when)| Hit { excerpt: traces.remove(&trace_id), trace_id, when, project: None };
        let mut hits = Vec::from_iter(times.into_iter().map(hit));
        if *target == Target::OtherServices {
            let is_other = |caller: Option<&str>| services.iter().all(|service| Some(service.as_str()) != caller);
            hits.retain(|hit| hit.excerpt.as_ref().is_none_or(|spans| spans.recording.callers().any(is_other)));
        }
        Ok(Found { hits, more, skipped_projects: false })
    }
}

impl TraceStore for BuiltInStore {
    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Option<Spans>, Failure>> {
        Box::pin(async move {
            let (traces, _) = self.load(&[lookup.trace_id.to_owned()]).await.map_err(failure)?;
            Ok(traces.into_values().next())
        })
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found, Failure>> {
        Box::pin(self.find(search).map_err(failure))
    }

    fn services(&self, window: Window) -> BoxFuture<'_, Result<Option<Vec<Service>>, Failure>> {
        Box::pin(async move {
            let arrivals = self.store.arrivals().await.map_err(failure)?.into_iter();
            let active = arrivals.filter(|it| DateTime::<Utc>::from(it.last_at) >= window.from);
            Ok(Some(active.map(|it| Service::named(it.service)).collect()))
        })
    }
}

pub fn failure(error: store::Error) -> Failure {
    Failure::new(Reason::Unavailable, format!("racemark's store could not be read, as {error}"))
}
