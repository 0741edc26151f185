//! Turns a report into each sink's messages: when it is new, and again after each decision on one of its findings.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Pipeline;
use super::workers::Job;
use crate::analysis::report::Report;
use crate::service::store::{self, Decisions, JobTransaction, Json, Lease, NewDelivery, Store};
use crate::vendors::incident::Incident;
use crate::vendors::sinks::{Message, ReportNotice, Sink};

/// Whom a report concerns. It is stored as JSON, so a new field needs a default.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Audience {
    pub incident: Incident,
    pub ids_by_sink: BTreeMap<String, String>,
    pub noticed_at: DateTime<Utc>,
    pub services: Vec<String>,
}

impl Audience {
    pub fn notice<'a>(
        &'a self,
        report: &'a Report,
        decisions: &'a Decisions,
        link: Option<&'a str>,
    ) -> ReportNotice<'a> {
        let Self { incident, ids_by_sink, noticed_at, services } = self;
        let (noticed_at, lapsed_decisions) = (*noticed_at, &decisions.lapsed);
        ReportNotice {
            report,
            incident,
            ids_by_sink,
            noticed_at,
            services,
            link,
            concern: None,
            lapsed_decisions,
            is_update: false,
        }
    }
}

impl Pipeline {
    /// The address of a page, if people can reach the pages.
    pub(super) fn link(&self, section: &str, id: &str) -> Option<String> {
        self.pages.as_ref()?.join(&[section, id]).map(String::from)
    }

    pub(super) async fn announce(
        &self,
        notice: &ReportNotice<'_>,
        transaction: &mut JobTransaction<'_>,
    ) -> store::Result<()> {
        for sink in &self.sinks {
            enqueue_messages(sink, sink.compose(notice), false, transaction).await?;
        }
        Ok(())
    }

    /// Edits what can be edited or has not gone yet. Elsewhere only what is new or graver is sent.
    pub(super) async fn announce_again(
        &self,
        notice: &ReportNotice<'_>,
        transaction: &mut JobTransaction<'_>,
    ) -> store::Result<()> {
        for sink in &self.sinks {
            reword_unsent(sink, &ReportNotice { is_update: false, ..*notice }, transaction).await?;
            enqueue_messages(sink, sink.compose(notice), true, transaction).await?;
        }
        Ok(())
    }
}

/// A message that cannot be edited may still be waiting, or be retried, and must not then say what was overturned.
async fn reword_unsent(
    sink: &Sink,
    notice: &ReportNotice<'_>,
    transaction: &mut JobTransaction<'_>,
) -> store::Result<()> {
    for message in sink.compose(notice).iter().filter(|message| message.content_hash.is_empty()) {
        transaction.reword_unsent(&message.key, &Json::of(&message.payload)?).await?;
    }
    Ok(())
}

pub(super) async fn enqueue_messages(
    sink: &Sink,
    messages: Vec<Message>,
    is_late: bool,
    transaction: &mut JobTransaction<'_>,
) -> store::Result<()> {
    for Message { key: id, topic, payload, rank, content_hash } in messages {
        let (topic, payload) = (topic.to_string(), Json::of(&payload)?);
        transaction
            .upsert_delivery(NewDelivery { id, sink: &sink.name, topic, payload, rank, content_hash, is_late })
            .await?;
    }
    Ok(())
}

/// Brings an investigation's notes and SIEM findings up to date with its reviews and repairs.
pub(super) struct UpdateNotes {
    pub pipeline: Arc<Pipeline>,
    pub store: Store,
}

impl Job for UpdateNotes {
    /// In order, so that of two investigations of one incident the later has the last word.
    fn concurrency(&self) -> usize {
        1
    }

    #[tracing::instrument(name = "update_notes", skip_all, fields(investigation = lease.id))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let documents = self.store.documents(&lease.id).await?;
        let Some((report, audience)) = documents.report.zip(documents.audience) else {
            return self.abandon(lease, "it has been erased").await;
        };
        let (report, audience): (Report, Audience) = (report.parse()?, audience.parse()?);
        let link = self.pipeline.link("investigations", &lease.id);

        let mut transaction = self.store.begin(lease).await?;
        let decisions = transaction.decisions().await?;
        let mut report = report.with_reviews(decisions.standing.clone());
        report.mark_repaired(&transaction.repairs().await?);
        transaction.relist(&report).await?;
        let notice = audience.notice(&report, &decisions, link.as_deref());
        self.pipeline.announce_again(&ReportNotice { is_update: true, ..notice }, &mut transaction).await?;
        transaction.finish().await
    }

    async fn abandon(&self, lease: &Lease, _reason: &str) -> store::Result<()> {
        self.store.begin(lease).await?.finish().await
    }
}
