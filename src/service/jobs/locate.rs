//! Completes a trigger with what the incident's own system knows, since a webhook may say little more than its id.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::vendors::http::Failure;
use crate::vendors::incident::{Incident, IncidentDetails, Tracker};
use crate::vendors::marker;
use crate::vendors::sinks::Sink;
use crate::vendors::webhooks::{Clues, Trigger};

/// An incident, with all that could be learnt about it.
#[derive(Clone)]
pub(super) struct LocatedIncident {
    /// With the alerts' clues added. Its `incident` is a tracker's if any is known, so that all senders agree on it.
    pub trigger: Trigger,
    /// The incident's id at each sink that tracks it.
    pub ids_by_sink: BTreeMap<String, String>,
    pub alerts: Alerts,
}

/// How the reading of the incident's alerts went.
#[derive(Clone, Debug)]
pub(super) enum Alerts {
    /// No sink tracks this incident.
    NotAsked,
    /// No tracker has an incident for the sender's alert, or it could not be asked.
    Unmatched(Option<Failure>),
    Unreadable(Failure),
    Empty,
    Read,
    /// They are all pages of ours.
    OurOwn,
    OfATest,
}

impl LocatedIncident {
    /// What stands for an incident in a sweep or a check, which no tracker knows.
    pub fn unasked(trigger: Trigger) -> Self {
        Self { trigger, ids_by_sink: BTreeMap::new(), alerts: Alerts::NotAsked }
    }
}

pub(super) async fn locate(mut trigger: Trigger, sinks: &[Arc<Sink>]) -> LocatedIncident {
    let (mut ids_by_sink, mut alerts, mut search) = (BTreeMap::new(), Alerts::NotAsked, Alerts::NotAsked);
    let reported = trigger.incident.clone();
    for (sink, tracker) in sinks.iter().filter_map(|sink| Some((sink, sink.tracker()?))) {
        let same_system = (reported.system == tracker.system()).then_some(&reported.id);
        let mut id = match (trigger.incident_by_sink.get(&sink.name).or(same_system), &trigger.alert_key) {
            (Some(id), _) => id.clone(),
            (None, Some(key)) => match find(tracker, key).await {
                Ok(id) => id,
                Err(Alerts::NotAsked) => continue,
                Err(outcome) => {
                    search = outcome;
                    continue;
                }
            },
            (None, None) => continue,
        };
        // With keys to several accounts of one vendor, only one of them will know the incident.
        if matches!(alerts, Alerts::NotAsked | Alerts::Unreadable(_)) {
            alerts = match tracker.details(&id).await {
                Ok(Some(details)) => {
                    id.clone_from(&details.id);
                    absorb(&mut trigger.clues, &details)
                }
                Ok(None) => Alerts::Read,
                Err(failure) => Alerts::Unreadable(failure),
            };
            trigger.incident = Incident::new(tracker.system(), &id);
        }
        ids_by_sink.insert(sink.name.clone(), id);
    }
    LocatedIncident { trigger, alerts: if ids_by_sink.is_empty() { search } else { alerts }, ids_by_sink }
}

/// The id of the open incident that an alert with this key belongs to, or why there is none.
async fn find(tracker: &dyn Tracker, alert_key: &str) -> Result<String, Alerts> {
    match tracker.find(alert_key).ok_or(Alerts::NotAsked)?.await {
        Ok(found) => found.ok_or(Alerts::Unmatched(None)),
        Err(failure) => Err(Alerts::Unmatched(Some(failure))),
    }
}

fn absorb(clues: &mut Clues, IncidentDetails { alerts, is_test, .. }: &IncidentDetails) -> Alerts {
    if *is_test {
        return Alerts::OfATest;
    }
    // A page of ours that was grouped with real alerts does not make their incident ours.
    let mut theirs = alerts.iter().filter(|alert| !alert.key.as_deref().is_some_and(marker::is_our_own)).peekable();
    if theirs.peek().is_none() {
        return if alerts.is_empty() { Alerts::Empty } else { Alerts::OurOwn };
    }
    for alert in theirs {
        alert.created_at.into_iter().for_each(|time| clues.began_by(time));
        clues.scan(&alert.details);
    }
    Alerts::Read
}
