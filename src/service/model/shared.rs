//! Answers that investigations share: in a storm, hundreds of incidents have the same few findings.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::answer::Entry;
use super::evidence;
use super::grounding::words;
use super::slots::{Slot, Slots};
use crate::analysis::report::Finding;

const ANSWER_LIFE: Duration = Duration::from_hours(1);
/// A model that is down is not asked again by each incident of a storm.
const FAILURE_LIFE: Duration = Duration::from_mins(1);

/// What came of asking about one finding.
#[derive(Clone)]
pub(super) enum SharedReply {
    Explained(Entry),
    Failed,
}

struct CachedReply {
    reply: SharedReply,
    expiry: Instant,
    /// The incident's title, if the reply draws on it. It is then no reply for another incident.
    title: Option<String>,
}

/// By a hash of all that the model is told of a finding.
#[derive(Default)]
pub(super) struct SharedReplies(Slots<CachedReply>);

/// The sole right to ask about a finding. Others wait for it, and then find the reply.
pub(super) struct AskLock {
    kept: Slot<CachedReply>,
    title: Option<String>,
    /// The words that the title has and the finding has not.
    words_of_title: Vec<String>,
}

impl SharedReplies {
    /// A turn for each finding, by its id. All callers take them in one order, so none can wait for another in a circle.
    pub async fn lock_findings(&self, findings: &[&Finding], title: Option<&str>) -> BTreeMap<String, AskLock> {
        let by_id: BTreeMap<_, _> = findings.iter().map(|finding| (&finding.finding_id, finding)).collect();
        let mut turns = BTreeMap::new();
        for (id, finding) in by_id {
            turns.insert(id.clone(), self.lock_finding(finding, title).await);
        }
        turns
    }

    async fn lock_finding(&self, finding: &Finding, title: Option<&str>) -> AskLock {
        let shown = evidence::finding(finding).to_string();
        let mut kept = self.0.lock(&shown).await;
        let is_another_incidents = kept.as_ref().is_some_and(|it| it.title.is_some() && it.title.as_deref() != title);
        if is_another_incidents {
            drop(kept);
            kept = self.0.lock(&format!("{shown} {title:?}")).await;
        }
        let (mut words_of_title, words_of_finding) = (words(title.unwrap_or_default()), words(&shown));
        words_of_title.retain(|word| !words_of_finding.contains(word));
        AskLock { kept, title: title.map(str::to_owned), words_of_title }
    }
}

impl AskLock {
    pub fn reply(&self) -> Option<SharedReply> {
        self.kept.as_ref().filter(|kept| Instant::now() < kept.expiry).map(|kept| kept.reply.clone())
    }

    pub fn keep(&mut self, reply: SharedReply) {
        let (life, draws_on_title) = match &reply {
            SharedReply::Explained(entry) => {
                (ANSWER_LIFE, entry.words().iter().any(|it| self.words_of_title.contains(it)))
            }
            SharedReply::Failed => (FAILURE_LIFE, false),
        };
        let title = self.title.clone().filter(|_| draws_on_title);
        *self.kept = Some(CachedReply { reply, expiry: Instant::now() + life, title });
    }
}
