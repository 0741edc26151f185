//! The stages of a fetch, each bounded in time and each accounted for in the report.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::changes::{self, ChangeLog};
use super::conclude;
use super::environments::EnvironmentFilter;
use super::follow_up::follow_up;
use super::gaps::Shortfall;
use super::keys::{Keys, MAX_KEYS_IN_SEARCH};
use super::state::{FetchState, Progress, distinct};
use super::window_search::WindowSearch;
use crate::analysis::detect::count;
use crate::analysis::redact::has_pseudonym;
use crate::analysis::report::Stage;
use crate::vendors::http::Reason;
use crate::vendors::sources::{Target, Window};

/// How far before and after the named traces their rivals are first looked for.
const NEIGHBOURHOOD: TimeDelta = TimeDelta::minutes(5);
/// What the last stage may add, whatever `max_traces` is.
const EXTRA_TRACES_FOR_WRITERS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum StageKind {
    Named,
    Resources,
    Records,
    Service,
    OtherServices,
    Writers,
}

impl StageKind {
    const ALL: [Self; 6] =
        [Self::Named, Self::Resources, Self::Records, Self::Service, Self::OtherServices, Self::Writers];

    /// Its purpose, and the percentage of the deadline by which it must end so that the rest get their turn.
    fn profile(self) -> (&'static str, u32) {
        match self {
            Self::Named => ("The named traces and the rest of their sessions", 25),
            Self::Resources => ("Other traces that touch the resources they changed", 35),
            Self::Records => ("Every call on the records that the incident names", 45),
            Self::Service => ("The service's tool calls in the window", 70),
            Self::OtherServices => ("Other services' calls on what it changed", 80),
            Self::Writers => ("The whole session of each writer in a finding", 100),
        }
    }

    fn max_traces(self, held: usize, max_traces: usize) -> usize {
        match self {
            Self::Named | Self::Service => max_traces,
            // A key that nearly every call holds must not crowd out the service's own traces.
            Self::Resources | Self::Records => held + max_traces.saturating_sub(held).div_ceil(2),
            Self::OtherServices => held + max_traces,
            Self::Writers => held + EXTRA_TRACES_FOR_WRITERS,
        }
    }

    async fn take(self, fetch: &mut FetchState<'_>, log: Option<&dyn ChangeLog>) -> Progress {
        fetch.max_traces = self.max_traces(fetch.fetched.len(), fetch.request.max_traces);
        match self {
            Self::Service => service(fetch).await,
            Self::Writers => writers(fetch, log, fetch.request.traces_for_context).await,
            // A scan names nothing, and reads one service.
            _ if fetch.scan.is_some() => Ok(()),
            Self::Named => named(fetch).await,
            Self::Resources => resources(fetch, log).await,
            Self::Records => records(fetch, log).await,
            Self::OtherServices => other_services(fetch).await,
        }
    }
}

pub(super) async fn run(fetch: &mut FetchState<'_>, log: Option<&dyn ChangeLog>) {
    let mut given_up = false;
    for step in StageKind::ALL {
        let (name, (purpose, percentage)): (&str, _) = (step.into(), step.profile());
        let before = fetch.fetched.len();
        let shortfalls = if given_up { Vec::new() } else { take_in_time(step, fetch, log, percentage).await };
        let (traces, complete) = (fetch.fetched.len() - before, !given_up && shortfalls.is_empty());
        let detail = match shortfalls.last() {
            _ if given_up => format!("{purpose}: not tried, because the source had failed."),
            Some(shortfall) => format!("{purpose}: incomplete. {}", shortfall.gap().cause),
            None => format!("{purpose}: {} added.", count(traces, "trace")),
        };
        tracing::debug!(stage = name, traces, complete, "fetched");
        fetch.scope.stages.push(Stage { name: name.into(), traces, complete, detail });

        given_up |= shortfalls.iter().any(Shortfall::ends_the_fetch);
        for shortfall in shortfalls {
            record(fetch, step, shortfall);
        }
        if step == StageKind::Named {
            let named = fetch.fetched.iter().map(|(_, spans)| spans);
            fetch.environments = EnvironmentFilter::new(fetch.request.environment.as_deref(), named);
        }
        if std::mem::take(&mut fetch.has_linked_suspect) {
            conclude::offer_proof(fetch).await;
        }
    }
}

async fn take_in_time(
    step: StageKind,
    fetch: &mut FetchState<'_>,
    log: Option<&dyn ChangeLog>,
    percentage: u32,
) -> Vec<Shortfall> {
    let time_left = (fetch.request.deadline / 100 * percentage).saturating_sub(fetch.began.elapsed());
    let stop = match tokio::time::timeout(time_left, step.take(fetch, log)).await {
        // A store may be too slow to search days back, and still be well.
        Ok(Err(Shortfall::Failed(failure))) if step == StageKind::Records && failure.reason == Reason::Timeout => {
            Some(Shortfall::OutOfTime)
        }
        Ok(progress) => progress.err(),
        // Silence from the start is an outage, to be tried again, and not a busy service.
        Err(_) if fetch.answers == 0 && step != StageKind::Records => Some(Shortfall::Failed(fetch.silence())),
        Err(_) => Some(Shortfall::OutOfTime),
    };
    // What a limit keeps a scan from is not missed: the next fetch starts there.
    let is_resumable = step == StageKind::Service && fetch.scan.is_some();
    let stop = stop.filter(|stop| !is_resumable || matches!(stop, Shortfall::Failed(_)));
    fetch.shortfalls.drain(..).chain(stop).collect()
}

fn record(fetch: &mut FetchState<'_>, step: StageKind, shortfall: Shortfall) {
    let mut gap = shortfall.gap();
    if let Shortfall::Failed(failure) = shortfall {
        fetch.failure = Some(failure);
    } else if step == StageKind::Records {
        gap.cause = format!("The search for what the incident names did not reach all the way back. {}", gap.cause);
        fetch.record_gap.get_or_insert(gap);
        return;
    }
    if fetch.scope.gaps.iter().all(|known| known.cause != gap.cause) {
        fetch.scope.gaps.push(gap);
    }
}

async fn named(fetch: &mut FetchState<'_>) -> Progress {
    let ids: Vec<_> = fetch.scope.named_traces.iter().filter_map(|id| fetch.source.store.trace_id(id)).collect();
    let fetched = fetch.add_traces(ids).await;
    adopt_services(fetch);
    fetched?;

    let of_traces = fetch.fetched.iter().filter_map(|(_, spans)| spans.outline.session.as_deref().map(String::from));
    let named = fetch.scope.named_sessions.iter().filter(|session| !has_pseudonym(session));
    fetch.add_sessions(distinct(named.cloned().chain(of_traces))).await?;
    adopt_services(fetch);
    Ok(())
}

async fn resources(fetch: &mut FetchState<'_>, log: Option<&dyn ChangeLog>) -> Progress {
    let Some(when) = fetch.fetched.when() else { return Ok(()) };
    add_rivals(fetch, when.widened(NEIGHBOURHOOD), false).await?;
    writers(fetch, log, 0).await
}

async fn records(fetch: &mut FetchState<'_>, log: Option<&dyn ChangeLog>) -> Progress {
    let names: Vec<_> = fetch.scope.named_keys().filter(|key| !has_pseudonym(key)).map(String::from).collect();
    let (mut listed, before) = (BTreeSet::new(), fetch.fetched.additions);
    for keys in names.chunks(MAX_KEYS_IN_SEARCH).map(Keys::from_iter).filter(|keys| !keys.is_empty()) {
        let search = WindowSearch::at_once(fetch.reach(), fetch.request.anchor);
        listed.append(&mut fetch.search_window(keys.target(&fetch.source.store), search, Some(&keys)).await?);
    }
    fetch.traces_of_records = Some(listed);
    fetch.scope.records_searched_from = Some(fetch.reach().from);
    if fetch.fetched.additions == before { Ok(()) } else { writers(fetch, log, 0).await }
}

async fn service(fetch: &mut FetchState<'_>) -> Progress {
    if fetch.services.is_empty() {
        adopt_services(fetch);
    }
    // With no service to go by, every agent's findings would land on an incident that concerns none of them.
    // A pseudonym cannot be searched for, though: it can only be recognised.
    if fetch.services.is_empty() && !fetch.scope.names_pseudonyms() {
        return Ok(());
    }
    let window = fetch.request.window;
    let from = fetch.scan.as_ref().map_or(window.from, |scan| scan.searched_until);
    let search = WindowSearch::in_slices(Window { from, ..window }, fetch.request.anchor);
    fetch.search_window(Target::ToolCalls, search, None).await?;
    fetch.read = Some(Window { to: window.to.min(fetch.horizon()).max(window.from), ..window });
    Ok(())
}

async fn other_services(fetch: &mut FetchState<'_>) -> Progress {
    if fetch.services.is_empty() {
        return Ok(());
    }
    add_rivals(fetch, fetch.request.window, true).await?;
    check_search_by_value(fetch).await
}

/// That no call holds the incident's records means nothing if the search cannot find a value that a call does hold.
async fn check_search_by_value(fetch: &mut FetchState<'_>) -> Progress {
    let has_searched = fetch.scope.named_keys().any(|key| !has_pseudonym(key));
    if !has_searched || !fetch.traces_of_records.as_ref().is_some_and(BTreeSet::is_empty) {
        return Ok(());
    }
    let control = fetch.fetched.iter().find_map(|(trace_id, spans)| {
        let when = spans.when().filter(|when| when.to <= fetch.horizon())?;
        Some((trace_id.clone(), when, Keys::one_of(spans)?))
    });
    let Some((trace_id, when, key)) = control else { return Ok(()) };
    let (window, limit) = (when.widened(TimeDelta::seconds(1)), fetch.source.store.traces_per_search);
    let found = fetch.search(key.target(&fetch.source.store), window, limit, when.to).await?;
    if !found.answer.more && found.answer.hits.iter().all(|hit| hit.trace_id != trace_id) {
        fetch.record_gap = Some(Shortfall::BlindSearch.gap());
    }
    Ok(())
}

async fn writers(fetch: &mut FetchState<'_>, log: Option<&dyn ChangeLog>, for_context: usize) -> Progress {
    if let Some(log) = log {
        changes::consult(fetch, log).await;
    }
    follow_up(fetch, for_context).await
}

/// Adds the traces that touch what the held ones changed: by a search for those keys where that works, and otherwise
/// by reading every call. `only_elsewhere` says that the services' own calls are held already.
async fn add_rivals(fetch: &mut FetchState<'_>, window: Window, only_elsewhere: bool) -> Progress {
    let (manifest, anchor) = (fetch.request.manifest.clone(), fetch.request.anchor);
    let (keys, changers) = fetch.fetched.with_history(move |history| Keys::changed_in(history, &manifest)).await;
    if keys.is_empty() {
        return Ok(());
    }
    if keys.suit_a_search() {
        match fetch
            .search_window(keys.target(&fetch.source.store), WindowSearch::at_once(window, anchor), Some(&keys))
            .await
        {
            Ok(listed) if !fetch.misses_any(changers.iter(), &listed, window) => return Ok(()),
            Ok(_) => {}
            Err(Shortfall::Failed(failure)) if failure.reason == Reason::Rejected => {}
            Err(shortfall) => return Err(shortfall),
        }
    }
    if !only_elsewhere {
        fetch.search_window(Target::ToolCalls, WindowSearch::in_slices(window, anchor), Some(&keys)).await?;
    }
    fetch.search_window(Target::OtherServices, WindowSearch::in_slices(window, anchor), Some(&keys)).await.map(drop)
}

/// An incident's service often goes by another name in the traces.
fn adopt_services(fetch: &mut FetchState<'_>) {
    let seen = fetch.fetched.iter().filter_map(|(_, spans)| spans.service.clone());
    fetch.services = distinct(fetch.services.iter().cloned().chain(seen));
}
