//! A vendor's store: its documents, read into recordings.

use futures_util::future::BoxFuture;

use super::spans::Documents;
use super::{Found, Hit, Lookup, Search, Service, Spans, TraceStore, TraceStoreApi, Window};
use crate::vendors::http::Failure;
use crate::vendors::off_thread;

pub(super) struct Remote(pub Box<dyn TraceStoreApi>);

impl TraceStore for Remote {
    fn trace_id(&self, text: &str) -> Option<String> {
        self.0.trace_id(text)
    }

    fn trace<'a>(&'a self, lookup: Lookup<'a>) -> BoxFuture<'a, Result<Option<Spans>, Failure>> {
        Box::pin(async move {
            let documents = self.0.trace(lookup).await?;
            off_thread(|| documents.map(Documents::read).transpose()).await
        })
    }

    fn search<'a>(&'a self, search: &'a Search) -> BoxFuture<'a, Result<Found, Failure>> {
        // An excerpt that cannot be read leaves its trace to be fetched by id.
        let read = |Hit { trace_id, when, project, excerpt }: Hit<Documents>| {
            let excerpt = excerpt.and_then(|documents| documents.read().ok());
            Hit { trace_id, when, project, excerpt }
        };
        Box::pin(async move {
            let Found { hits, more, skipped_projects } = self.0.search(search).await?;
            Ok(Found { hits: off_thread(move || hits.into_iter().map(read).collect()).await, more, skipped_projects })
        })
    }

    fn services(&self, window: Window) -> BoxFuture<'_, Result<Option<Vec<Service>>, Failure>> {
        self.0.services(window)
    }
}
