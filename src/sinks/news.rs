//! What there is to tell, and the parts of a message that every sink builds alike.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::message::{digest, marker};
use super::{Incident, Message, Topic};
use crate::report::{Finding, Note, Relevance, Report, Severity, Verdict, ocsf};
use crate::trace::text::one_line;

const MAX_CONCERN_CHARS: usize = 300;

/// A finished investigation.
pub struct News<'a> {
    pub report: &'a Report,
    pub incident: &'a Incident,
    /// The incident's id at each sink that tracks it.
    pub ids_by_sink: &'a BTreeMap<String, String>,
    pub noticed_at: DateTime<Utc>,
    /// Every name that the incident's service and its agents go by, the incident's own first.
    pub services: &'a [String],
    /// Where the evidence can be read.
    pub link: Option<&'a str>,
    /// Why a person should review the model's part. A HIGH finding is announced as a finding, which is enough.
    pub concern: Option<&'a str>,
}

impl News<'_> {
    pub(super) fn topics(&self) -> impl Iterator<Item = Topic> {
        let verdict = match self.report.verdict {
            Verdict::Findings => Topic::Findings,
            Verdict::Clean => Topic::Clean,
            Verdict::Inconclusive => Topic::Inconclusive,
        };
        std::iter::once(verdict).chain(self.concern.map(|_| Topic::Review))
    }
}

/// One topic of the news, for one sink.
pub(super) struct Telling<'a> {
    pub news: &'a News<'a>,
    pub topic: Topic,
    /// Those that are severe enough for this sink, linked first and then worst first.
    pub findings: Vec<&'a Finding>,
    sink: &'a str,
}

impl<'a> Telling<'a> {
    /// `None` if `min_severity` leaves nothing to tell.
    pub fn new(news: &'a News<'a>, sink: &'a str, topic: Topic, min_severity: Severity) -> Option<Self> {
        let floor = if topic == Topic::Findings { min_severity } else { Severity::Low };
        let findings: Vec<_> = news.report.active_findings().filter(|finding| finding.severity >= floor).collect();
        (floor == Severity::Low || !findings.is_empty()).then_some(Self { news, topic, findings, sink })
    }

    /// The incident's id at this sink, if it has one there.
    pub fn incident_id(&self) -> Option<&'a str> {
        self.news.ids_by_sink.get(self.sink).map(String::as_str)
    }

    /// The key of this sink's message about the incident.
    pub fn key(&self) -> String {
        self.key_for(&self.news.incident.to_string())
    }

    /// The key of this sink's message about `subject`. All verdicts share one, so that a later can edit an earlier.
    pub fn key_for(&self, subject: &str) -> String {
        digest([self.sink, if self.topic == Topic::Review { "review" } else { "verdict" }, subject])
    }

    /// The message as plain text, which starts with its marker.
    pub fn text(&self, key: &str, max_bytes: usize) -> String {
        let News { report, link, concern, .. } = self.news;
        let Some(concern) = concern.filter(|_| self.topic == Topic::Review) else {
            return Note::new(report, Some(key), *link).text(max_bytes);
        };
        let subject = self.findings.first().map(|finding| finding.title()).unwrap_or_default();
        let mut text =
            format!("{} Review requested for {subject}\n{}", marker(key), one_line(concern, MAX_CONCERN_CHARS));
        text.extend(link.map(|link| format!("\nEvidence: {link}")));
        text
    }

    /// From the first call of the leading finding to its last; with none, the moment of the incident.
    pub fn period(&self) -> (DateTime<Utc>, DateTime<Utc>) {
        let calls = self.findings.iter().take(1).flat_map(|finding| &finding.tool_calls_involved);
        let times = calls.flat_map(|call| [call.timestamp, call.end_timestamp]).flatten();
        times.clone().min().zip(times.max()).unwrap_or((self.news.noticed_at, self.news.noticed_at))
    }

    /// A message that a better result for the same incident will edit.
    pub fn editable(&self, key: String, payload: Value) -> Message {
        let merit = match (self.findings.first(), self.news.report.verdict) {
            (None, Verdict::Inconclusive) => 0,
            (None, _) => 1,
            (Some(lead), _) => 2 + 3 * i64::from(lead.relevance == Relevance::Linked) + lead.severity as i64,
        };
        let gist = digest(self.findings.iter().map(|finding| finding.finding_id.as_str()));
        Message { key, topic: self.topic, payload, merit, gist }
    }

    /// An OCSF event for each finding, once for each incident.
    pub fn ocsf_messages(&self) -> Vec<Message> {
        let incident = self.news.incident.to_string();
        let message = |finding: &&Finding| {
            let key = digest([self.sink, &incident, &finding.finding_id]);
            let event = ocsf::event(self.news.report, finding, &key, &incident, self.news.link);
            Message::once(key, self.topic, event)
        };
        self.findings.iter().map(message).collect()
    }
}
