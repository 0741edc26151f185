//! What there is to tell, and the parts of a message that every sink builds alike.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::message::NotePayload;
use super::{Message, Topic, markup};
use crate::analysis::anomaly::Summary;
use crate::analysis::report::{Finding, Note, Relevance, Report, Severity, Verdict, ocsf};
use crate::analysis::trace::text::one_line;
use crate::vendors::incident::Incident;
use crate::vendors::marker::digest;

const MAX_CONCERN_CHARS: usize = 300;

/// A finished investigation.
pub struct ReportNotice<'a> {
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
    /// By a finding's id, the last decision on it that lapsed because it turned out to be graver.
    pub lapsed_decisions: &'a BTreeMap<String, String>,
    /// It has been told before, and only its reviews are new.
    pub is_update: bool,
}

impl ReportNotice<'_> {
    pub(super) fn topics(&self) -> impl Iterator<Item = Topic> {
        let verdict = match self.report.verdict {
            Verdict::Findings => Topic::Findings,
            Verdict::Clean => Topic::Clean,
            Verdict::Inconclusive => Topic::Inconclusive,
        };
        // Nobody is waiting to hear that a sweep found nothing.
        let verdict = Some(verdict).filter(|it| *it == Topic::Findings || !self.incident.is_sweep());
        verdict.into_iter().chain(self.concern.map(|_| Topic::Review))
    }
}

/// A finished summary.
pub struct SummaryNotice<'a> {
    pub id: &'a str,
    pub(crate) summary: &'a Summary,
    pub link: Option<&'a str>,
}

/// One topic of the news, for one sink.
pub(super) struct TopicNotice<'a> {
    pub notice: &'a ReportNotice<'a>,
    pub topic: Topic,
    /// Those that are severe enough for this sink, linked first and then worst first.
    pub findings: Vec<&'a Finding>,
    sink: &'a str,
}

impl<'a> TopicNotice<'a> {
    /// `None` if `min_severity` leaves nothing to tell.
    pub fn new(notice: &'a ReportNotice<'a>, sink: &'a str, topic: Topic, min_severity: Severity) -> Option<Self> {
        let floor = if topic == Topic::Findings { min_severity } else { Severity::Low };
        let findings: Vec<_> = notice.report.active_findings().filter(|finding| finding.severity >= floor).collect();
        (floor == Severity::Low || !findings.is_empty()).then_some(Self { notice, topic, findings, sink })
    }

    /// The incident's id at this sink, if it has one there.
    pub fn incident_id(&self) -> Option<&'a str> {
        self.notice.ids_by_sink.get(self.sink).map(String::as_str)
    }

    /// The key of this sink's message about the incident.
    pub fn key(&self) -> String {
        self.key_for(&self.notice.incident.to_string())
    }

    /// The key of this sink's message about `subject`. All verdicts share one, so that a later can edit an earlier.
    pub fn key_for(&self, subject: &str) -> String {
        digest([self.sink, if self.topic == Topic::Review { "review" } else { "verdict" }, subject])
    }

    /// The note's parts, with no marker yet, and with no live link or mention in their text.
    pub fn note(&self) -> Note {
        let ReportNotice { report, link, concern, .. } = self.notice;
        let note = match concern.filter(|_| self.topic == Topic::Review) {
            None => Note::new(report, None, *link),
            Some(concern) => Note {
                headline: match self.findings.first() {
                    Some(finding) => format!("Review requested for {}", finding.title()),
                    None => "Review requested".into(),
                },
                lead: Some(one_line(concern, MAX_CONCERN_CHARS)),
                link: link.map(str::to_owned),
                ..Note::default()
            },
        };
        note.map_text(|text| markup::defuse(text).into_owned())
    }

    /// The note as plain text, which starts with its marker.
    pub fn text(&self, key: &str, max_bytes: usize) -> String {
        self.note().marked(key).text(max_bytes)
    }

    /// The note as Markdown, which starts with its marker.
    pub fn markdown(&self, key: &str, max_bytes: usize) -> String {
        self.note().fit(max_bytes, |note| markup::markdown(key, note))
    }

    /// From the first call of the leading finding to its last; with none, the moment of the incident.
    pub fn period(&self) -> (DateTime<Utc>, DateTime<Utc>) {
        let calls = self.findings.iter().take(1).flat_map(|finding| &finding.tool_calls_involved);
        let times = calls.flat_map(|call| [call.timestamp, call.end_timestamp]).flatten();
        times.clone().min().zip(times.max()).unwrap_or((self.notice.noticed_at, self.notice.noticed_at))
    }

    /// A message that a better result for the same incident will edit.
    pub fn editable(&self, key: String, payload: Value) -> Message {
        let rank = self.severity_rank().unwrap_or((self.notice.report.verdict != Verdict::Inconclusive).into());
        let reviews = self.findings.iter().filter_map(|finding| Some(&*self.notice.report.review_of(finding)?.id));
        let content_hash = digest(self.findings.iter().map(|finding| finding.finding_id.as_str()).chain(reviews));
        Message { key, topic: self.topic, payload, rank, content_hash }
    }

    /// An editable [`NotePayload`], if the incident is known at this sink. `content` is given the key.
    pub fn editable_note(&self, content: impl FnOnce(&str) -> String) -> Option<Message> {
        let incident = self.incident_id()?;
        let key = self.key_for(incident);
        let payload = json!(NotePayload { incident, content: &content(&key) });
        Some(self.editable(key, payload))
    }

    /// A message for a sink that cannot edit, where only a graver result is worth another.
    ///
    /// `payload` is given the key for its marker, which tells it from the lesser message that it follows.
    pub fn uneditable(&self, key: String, payload: impl FnOnce(&str) -> Value) -> Message {
        let rank = self.severity_rank().unwrap_or_default();
        let payload = payload(&digest([key.as_str(), &rank.to_string()]));
        Message { rank, ..Message::once(key, self.topic, payload) }
    }

    /// The leading finding's rank, from 2: linked before background, and then by severity.
    fn severity_rank(&self) -> Option<i64> {
        let lead = self.findings.first()?;
        Some(2 + 3 * i64::from(lead.relevance == Relevance::Linked) + lead.severity as i64)
    }

    /// An OCSF event for each finding, once for each incident, and an update for each decision on it after that.
    pub fn ocsf_messages(&self) -> Vec<Message> {
        let (report, incident) = (self.notice.report, self.notice.incident.to_string());
        let message = |finding: &&Finding| {
            let review = report.review_of(finding).filter(|_| self.notice.is_update);
            let mut parts = vec![self.sink, &incident, &finding.finding_id];
            if let Some(review) = review {
                parts.push(&review.id);
            } else if let Some(lapsed) = self.notice.lapsed_decisions.get(&finding.finding_id) {
                // The SIEM last heard of that decision, so the finding is news again.
                parts.extend(["lapsed", lapsed]);
            }
            let key = digest(parts);
            let event = ocsf::event(report, finding, &key, &incident, self.notice.link);
            match review {
                Some(review) => Message {
                    content_hash: review.id.clone(),
                    ..Message::once(key, self.topic, ocsf::as_update(event, review))
                },
                None => Message::once(key, self.topic, event),
            }
        };
        self.findings.iter().map(message).collect()
    }
}
