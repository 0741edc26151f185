//! Answers that investigations share: in a storm, hundreds of incidents have the same few findings.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tokio::sync::OwnedMutexGuard;

use super::answer::Entry;
use super::evidence;
use crate::report::Finding;

/// Past this, every answer that nobody is using is forgotten.
const MAX_FINDINGS: usize = 2000;
const ANSWER_LIFE: Duration = Duration::from_hours(1);
/// A model that is down is not asked again by each incident of a storm.
const FAILURE_LIFE: Duration = Duration::from_mins(1);

/// What came of asking about one finding.
#[derive(Clone)]
pub(super) enum Reply {
    Explained(Entry),
    Failed,
}

/// A reply, and when it is to be forgotten.
type Kept = Option<(Reply, Instant)>;

/// By a hash of all that the model is told of a finding.
#[derive(Default)]
pub(super) struct Replies(Mutex<HashMap<[u8; 32], Arc<tokio::sync::Mutex<Kept>>>>);

/// The sole right to ask about a finding. Others wait for it, and then find the reply.
pub(super) struct Turn(OwnedMutexGuard<Kept>);

impl Replies {
    /// A turn for each finding, by its id. All callers take them in one order, so none can wait for another in a circle.
    pub async fn take_turns(&self, findings: &[&Finding]) -> BTreeMap<String, Turn> {
        let by_id: BTreeMap<_, _> = findings.iter().map(|finding| (&finding.finding_id, finding)).collect();
        let mut turns = BTreeMap::new();
        for (id, finding) in by_id {
            turns.insert(id.clone(), Turn(self.slot(finding).lock_owned().await));
        }
        turns
    }

    fn slot(&self, finding: &Finding) -> Arc<tokio::sync::Mutex<Kept>> {
        let key = Sha256::digest(evidence::finding(finding).to_string()).into();
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if slots.len() >= MAX_FINDINGS {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1);
        }
        slots.entry(key).or_default().clone()
    }
}

impl Turn {
    pub fn reply(&self) -> Option<Reply> {
        self.0.clone().filter(|(_, expiry)| Instant::now() < *expiry).map(|(reply, _)| reply)
    }

    pub fn keep(&mut self, reply: Reply) {
        let life = if matches!(reply, Reply::Failed) { FAILURE_LIFE } else { ANSWER_LIFE };
        *self.0 = Some((reply, Instant::now() + life));
    }
}
