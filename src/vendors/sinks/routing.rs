//! Which sink is sent what: `on`, `min_severity`, `services`, and their defaults.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::analysis::report::Severity;

/// What a message is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Topic {
    Findings,
    Clean,
    Inconclusive,
    Review,
    Summary,
}

/// Who reads a sink, which decides what it gets unless told otherwise.
#[derive(Clone, Copy, Debug)]
pub(super) enum Readership {
    /// People who are already working on the incident.
    Timeline,
    /// A machine that wants findings and nothing else.
    Siem,
    /// People who are doing something else.
    Chat,
    /// The user's own code, which may want anything.
    Program,
    /// Somebody who is asleep.
    Pager,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(super) struct Routing {
    /// What it is sent. The default depends on its `type`. A SIEM takes only `findings` and `review`, and a pager no
    /// `summary`.
    on: Option<Vec<Topic>>,
    /// The least severe finding that it is sent. The default is `high` for Slack and pages, and otherwise `low`.
    #[schemars(with = "Option<String>", extend("enum" = ["low", "medium", "high", "LOW", "MEDIUM", "HIGH"]))]
    min_severity: Option<Severity>,
    /// Only incidents whose service, or one of its agents, has one of these names.
    services: Option<Vec<String>>,
}

impl Routing {
    pub fn topics(&self, audience: Readership) -> &[Topic] {
        self.on.as_deref().unwrap_or(match audience {
            Readership::Timeline => &[Topic::Findings, Topic::Clean, Topic::Inconclusive],
            Readership::Siem | Readership::Program => &[Topic::Findings],
            Readership::Chat => &[Topic::Findings, Topic::Review, Topic::Summary],
            Readership::Pager => &[],
        })
    }

    pub fn min_severity(&self, audience: Readership) -> Severity {
        self.min_severity.unwrap_or(match audience {
            Readership::Timeline | Readership::Siem | Readership::Program => Severity::Low,
            Readership::Chat | Readership::Pager => Severity::High,
        })
    }

    pub fn serves(&self, names: &[String]) -> bool {
        self.services.as_ref().is_none_or(|services| names.iter().any(|name| services.contains(name)))
    }

    pub fn check(&self, audience: Readership) -> Result<(), String> {
        let (unfit, why): (&[_], _) = match audience {
            Readership::Timeline | Readership::Chat | Readership::Program => return Ok(()),
            Readership::Siem => (&[Topic::Clean, Topic::Inconclusive, Topic::Summary], "this sink holds findings only"),
            Readership::Pager => (&[Topic::Summary], "nobody is paged for a summary"),
        };
        match self.topics(audience).iter().find(|topic| unfit.contains(topic)) {
            Some(topic) => Err(format!("{why}; remove \"{topic}\"")),
            None => Ok(()),
        }
    }
}
