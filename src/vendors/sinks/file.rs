//! OCSF findings appended to a file, one a line, for a SIEM's agent to pick up.

use std::future::ready;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::log_file::{self, LogFile};
use super::routing::Readership;
use super::{Adapter, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice};
use crate::vendors::http::Failure;

/// OCSF findings in a file, one a line.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Relative to the configuration file. Its folder must exist.
    #[schemars(extend("examples" = ["findings.jsonl"]))]
    path: PathBuf,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Siem
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        Box::new(Findings(LogFile::new(context.folder.join(&self.path))))
    }
}

struct Findings(LogFile);

impl Adapter for Findings {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        topic_notice.ocsf_messages()
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(self.0.append(attempt.payload.to_string(), attempt.may_have_arrived))
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(ready(self.0.check()))
    }

    fn fix(&self, _failure: &Failure) -> &'static str {
        log_file::FIX
    }
}
