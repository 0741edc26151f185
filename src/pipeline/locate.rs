//! Completes a trigger with what the incident's own system knows, since a webhook may say little more than its id.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::http::Failure;
use crate::sinks::{self, Incident, Sink};
use crate::webhooks::{Clues, Trigger};

/// An incident, with all that could be learnt about it.
pub(super) struct Located {
    /// With the alerts' clues added. Its `incident` is a tracker's if any is known, so that all senders agree on it.
    pub trigger: Trigger,
    /// The incident's id at each sink that tracks it.
    pub ids_by_sink: BTreeMap<String, String>,
    pub alerts: Alerts,
}

/// How the reading of the incident's alerts went.
#[derive(Debug)]
pub(super) enum Alerts {
    /// No sink tracks this incident.
    NotAsked,
    Unreadable(Failure),
    Empty,
    Read,
    /// They are all pages of ours.
    OurOwn,
}

pub(super) async fn locate(mut trigger: Trigger, sinks: &[Arc<Sink>]) -> Located {
    let reported = trigger.incident.clone();
    let (mut ids_by_sink, mut alerts) = (BTreeMap::new(), Alerts::NotAsked);
    for (sink, tracker) in sinks.iter().filter_map(|sink| Some((sink, sink.tracker()?))) {
        let same_system = (reported.system == tracker.system()).then_some(&reported.id);
        let Some(mut id) = trigger.incident_by_sink.get(&sink.name).or(same_system).cloned() else { continue };
        // With keys to several accounts of one vendor, only one of them will know the incident.
        if matches!(alerts, Alerts::NotAsked | Alerts::Unreadable(_)) {
            alerts = match tracker.details(&id).await {
                Ok(details) => {
                    id = details.id;
                    absorb(&mut trigger.clues, &details.alerts)
                }
                Err(failure) => Alerts::Unreadable(failure),
            };
            trigger.incident = Incident::new(tracker.system(), &id);
        }
        ids_by_sink.insert(sink.name.clone(), id);
    }
    Located { trigger, ids_by_sink, alerts }
}

fn absorb(clues: &mut Clues, alerts: &[sinks::Alert]) -> Alerts {
    // A page of ours that was grouped with real alerts does not make their incident ours.
    let mut theirs = alerts.iter().filter(|alert| !alert.key.as_deref().is_some_and(sinks::is_our_own)).peekable();
    if theirs.peek().is_none() {
        return if alerts.is_empty() { Alerts::Empty } else { Alerts::OurOwn };
    }
    for alert in theirs {
        alert.created_at.into_iter().for_each(|time| clues.began_by(time));
        clues.scan(&alert.details);
    }
    Alerts::Read
}
