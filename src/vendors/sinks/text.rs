//! Notes as plain text, for a person who has no tracker or chat to send them to.

use std::future::ready;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::log_file::{self, LogFile};
use super::routing::Readership;
use super::{Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice};
use crate::vendors::http::{Failure, Reason};

const MAX_NOTE_BYTES: usize = 16 << 10;

/// Notes as plain text, on standard output or in a file.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A file in place of standard output, relative to the configuration file.
    #[schemars(extend("examples" = ["notes.txt"]))]
    path: Option<PathBuf>,
}

impl Destination for Settings {
    fn audience(&self) -> Readership {
        Readership::Timeline
    }

    fn connect(&self, context: &SinkContext<'_>) -> Box<dyn Adapter> {
        Box::new(Notes(self.path.as_ref().map(|path| LogFile::new(context.folder.join(path)))))
    }
}

struct Notes(Option<LogFile>);

impl Adapter for Notes {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        vec![topic_notice.uneditable(topic_notice.key(), |marker| topic_notice.text(marker, MAX_NOTE_BYTES).into())]
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        Box::pin(async move {
            let note = format!("{}\n", attempt.open::<&str>()?);
            match &self.0 {
                Some(file) => file.append(note, attempt.may_have_arrived).await,
                None => print(&note).await.map(|()| None).map_err(|error| {
                    Failure::new(Reason::Unavailable, format!("standard output could not be written: {error}"))
                }),
            }
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        Box::pin(ready(self.0.as_ref().map_or(Ok(Check::Passed), LogFile::check)))
    }

    fn fix(&self, _failure: &Failure) -> &'static str {
        log_file::FIX
    }
}

async fn print(note: &str) -> std::io::Result<()> {
    let mut stdout = tokio::io::stdout();
    stdout.write_all(format!("\n{note}").as_bytes()).await?;
    stdout.flush().await
}
