//! Keeps private incidents out, since a result goes to models, chat, SIEMs and everybody who can read the pages.

use std::sync::Arc;

use crate::vendors::http::Failure;
use crate::vendors::incident::{Incident, Visibility};
use crate::vendors::sinks::Sink;
use crate::vendors::webhooks::Trigger;

const NOBODY_TO_ASK: &str = "Datadog's webhook does not say whether an incident is private; add a `datadog` sink, \
    which can ask, or set the webhook's `assume_public`";

/// Why an incident is not known to be public.
pub(super) enum NotPublic {
    /// It is private, or looks just as a private one would.
    Private(String),
    /// Its tracker could not be asked.
    Unknown { failure: Failure, fix: &'static str },
}

/// Asks each tracker whose incident this is, unless its webhook has said.
pub(super) async fn require_public(trigger: &Trigger, sinks: &[Arc<Sink>]) -> Result<(), NotPublic> {
    for sink in sinks {
        if let Some(id) = trigger.incident_by_sink.get(&sink.name) {
            ask(sink, id).await?;
        }
    }
    if trigger.incident.system != Incident::DATADOG {
        return Ok(());
    }

    // With keys to several accounts, only one of them will know the incident.
    let mut refusal = None;
    for sink in sinks.iter().filter(|sink| sink.tracker().is_some_and(|it| it.system() == Incident::DATADOG)) {
        match ask(sink, &trigger.incident.id).await {
            Ok(()) => return Ok(()),
            // The account that could not be asked may be the one.
            Err(_) if matches!(refusal, Some(NotPublic::Unknown { .. })) => {}
            Err(why) => refusal = Some(why),
        }
    }
    match refusal {
        Some(why) => Err(why),
        None if trigger.is_assumed_public => Ok(()),
        None => Err(NotPublic::Private(NOBODY_TO_ASK.into())),
    }
}

async fn ask(sink: &Sink, incident_id: &str) -> Result<(), NotPublic> {
    let Some(tracker) = sink.tracker() else { return Ok(()) };
    let reason = match tracker.visibility(incident_id).await {
        Ok(Visibility::Public) => return Ok(()),
        Ok(Visibility::Private) => "the incident is private".to_owned(),
        Ok(Visibility::Unstated) => format!("sinks.{} was not told whether the incident is private", sink.name),
        // This is how a private incident looks to a key that may not see it.
        Err(failure) if matches!(failure.status, Some(403 | 404)) => format!(
            "the incident is private, or sinks.{} may not read it ({failure}); `racemark doctor` tries its key",
            sink.name
        ),
        Err(failure) => return Err(NotPublic::Unknown { fix: sink.fix(&failure), failure }),
    };
    Err(NotPublic::Private(reason))
}
