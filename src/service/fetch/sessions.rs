//! Fetches every trace of a session. A finding rests on what its writer did not do, and only that can show it.

use chrono::TimeDelta;

use super::gaps::Shortfall;
use super::state::{FetchState, Progress};
use super::window_search::fewest_slices;
use crate::vendors::sources::{Extent, Spans, Target, Window};

/// More would make a query longer than proxies allow.
pub(super) const SESSIONS_PER_SEARCH: usize = 8;
pub(super) const MAX_TRACES_PER_SESSION: usize = 100;
/// How far before and after its known calls a session is searched.
const SESSION_REACH: TimeDelta = TimeDelta::hours(24);

impl FetchState<'_> {
    pub async fn add_sessions(&mut self, mut sessions: Vec<String>) -> Progress {
        sessions.retain(|session| self.asked_sessions.insert(session.clone()));
        for batch in sessions.chunks(SESSIONS_PER_SEARCH) {
            if self.add_all_of(batch).await? {
                continue;
            }
            // One endless session must not cost the others their proof.
            for session in batch.chunks(1) {
                if batch.len() == 1 || !self.add_all_of(session).await? {
                    self.shortfalls.push(Shortfall::TooMany("traces in a session"));
                }
            }
        }
        Ok(())
    }

    /// Returns false, and adds nothing, if they have too many traces.
    async fn add_all_of(&mut self, sessions: &[String]) -> Progress<bool> {
        let known = || sessions.iter().flat_map(|session| self.fetched.of_session(session));
        let around =
            known().filter_map(|(_, spans)| spans.when()).reduce(Window::spanning).unwrap_or(self.request.window);
        let (limit, needed) = (MAX_TRACES_PER_SESSION * sessions.len(), self.request.window.to.max(around.to));

        let (mut hits, mut as_of) = (Vec::new(), self.source.clock.now());
        for slice in fewest_slices(around.widened(SESSION_REACH)) {
            let found = self.search(Target::Sessions(sessions.into()), slice, limit, needed).await?;
            if found.answer.more {
                return Ok(false);
            }
            hits.extend(found.answer.hits.iter().cloned());
            as_of = as_of.min(found.as_of);
        }
        hits.sort_by_key(|hit| hit.when.distance(around));

        self.add_traces(hits.iter().map(|hit| hit.trace_id.clone()).collect()).await?;
        if !hits.iter().all(|hit| self.fetched.get(&hit.trace_id).is_some_and(|spans| spans.extent == Extent::Whole)) {
            return Ok(true);
        }

        let is_among = |spans: &Spans| sessions.iter().any(|session| spans.outline.session.as_deref() == Some(session));
        for session in sessions {
            // A store may know a session by another attribute than the one that is read.
            let may_be_its = |spans: &Spans| spans.outline.session.as_deref() == Some(session) || !is_among(spans);
            let was_listed = hits.iter().filter_map(|hit| self.fetched.get(&hit.trace_id)).any(may_be_its);
            if self.fetched.of_session(session).all(|(_, spans)| spans.extent != Extent::Cut) {
                self.sessions.insert(session.clone(), was_listed.then(|| self.source.horizon(as_of)));
            }
        }
        Ok(true)
    }
}
