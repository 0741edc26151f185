//! OCSF findings appended to a file, one a line, for a SIEM's agent to pick up.

use std::fs::File;
use std::future::ready;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::routing::Readership;
use super::{Adapter, Check, Checked, Destination, Message, SendAttempt, Sent, SinkContext, TopicNotice};
use crate::vendors::http::{Arrival, Failure, Reason};
use crate::vendors::private_file;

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
        let path = context.folder.join(&self.path);
        private_file::restrict(&path);
        Box::new(Log { path })
    }
}

struct Log {
    path: PathBuf,
}

impl Adapter for Log {
    fn compose(&self, topic_notice: &TopicNotice<'_>) -> Vec<Message> {
        topic_notice.ocsf_messages()
    }

    fn send<'a>(&'a self, attempt: SendAttempt<'a>) -> BoxFuture<'a, Sent> {
        let (path, line, look_first) = (self.path.clone(), attempt.payload.to_string(), attempt.may_have_arrived);
        Box::pin(async move {
            let appended = tokio::task::spawn_blocking(move || append(&path, &line, look_first)).await;
            appended.map_err(io::Error::from).flatten().map(|()| None).map_err(|error| self.failure(&error))
        })
    }

    fn check(&self) -> BoxFuture<'_, Checked> {
        let opened = match File::options().append(true).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                tempfile::tempfile_in(Path::new(".").join(&self.path).with_file_name(""))
            }
            opened => opened,
        };
        Box::pin(ready(opened.map(|_| Check::Passed).map_err(|error| self.failure(&error))))
    }

    fn fix(&self, _failure: &Failure) -> &'static str {
        "Check that the folder in `path` exists, can be written to, and has room."
    }
}

impl Log {
    fn failure(&self, error: &io::Error) -> Failure {
        Failure {
            // Unlike a request, a write that failed is not still on its way.
            arrival: Arrival::NotApplied,
            ..Failure::new(Reason::Unavailable, format!("{} could not be written: {error}", self.path.display()))
        }
    }
}

/// Opens the file anew each time, so that it can be rotated.
fn append(path: &Path, line: &str, look_first: bool) -> io::Result<()> {
    private_file::restrict(path);
    let mut file = private_file::options().read(true).append(true).create(true).open(path)?;
    file.lock()?;
    // A crash may have left half a line, which must not swallow this one.
    if ends_in_mid_line(&mut file)? {
        file.write_all(b"\n")?;
    }
    if !(look_first && has_line(&mut file, line)?) {
        file.write_all(format!("{line}\n").as_bytes())?;
    }
    file.sync_data()
}

fn ends_in_mid_line(file: &mut File) -> io::Result<bool> {
    let Some(last) = file.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let mut byte = [0];
    file.seek(SeekFrom::Start(last))?;
    file.read_exact(&mut byte)?;
    Ok(byte != *b"\n")
}

fn has_line(file: &mut File, line: &str) -> io::Result<bool> {
    let length = file.metadata()?.len();
    file.rewind()?;
    for written in BufReader::new(file.take(length)).split(b'\n') {
        if written? == line.as_bytes() {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_written_once_and_whole_after_a_crash() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("findings.jsonl");
        std::fs::write(&path, "{\"a\":1}\n{\"b\"").unwrap();
        for line in [r#"{"a":1}"#, r#"{"b":2}"#, r#"{"b":2}"#] {
            append(&path, line, true).unwrap();
        }
        assert_eq!(std::fs::read_to_string(path).unwrap(), "{\"a\":1}\n{\"b\"\n{\"b\":2}\n");
    }
}
