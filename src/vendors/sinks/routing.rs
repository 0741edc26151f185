//! Which sink hears of what: `on`, `min_severity`, `services`, and their defaults.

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
pub(super) enum Audience {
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
    pub fn topics(&self, audience: Audience) -> &[Topic] {
        self.on.as_deref().unwrap_or(match audience {
            Audience::Timeline => &[Topic::Findings, Topic::Clean, Topic::Inconclusive],
            Audience::Siem | Audience::Program => &[Topic::Findings],
            Audience::Chat => &[Topic::Findings, Topic::Review, Topic::Summary],
            Audience::Pager => &[],
        })
    }

    pub fn min_severity(&self, audience: Audience) -> Severity {
        self.min_severity.unwrap_or(match audience {
            Audience::Timeline | Audience::Siem | Audience::Program => Severity::Low,
            Audience::Chat | Audience::Pager => Severity::High,
        })
    }

    pub fn serves(&self, names: &[String]) -> bool {
        self.services.as_ref().is_none_or(|services| names.iter().any(|name| services.contains(name)))
    }

    pub fn check(&self, audience: Audience) -> Result<(), String> {
        let (unfit, why): (&[_], _) = match audience {
            Audience::Timeline | Audience::Chat | Audience::Program => return Ok(()),
            Audience::Siem => (&[Topic::Clean, Topic::Inconclusive, Topic::Summary], "this sink holds findings only"),
            Audience::Pager => (&[Topic::Summary], "nobody is paged for a summary"),
        };
        match self.topics(audience).iter().find(|topic| unfit.contains(topic)) {
            Some(topic) => Err(format!("{why}; remove \"{topic}\"")),
            None => Ok(()),
        }
    }
}
