//! A file that is appended to, with each entry in it once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::{Check, Checked, Sent};
use crate::vendors::http::{Arrival, Failure, Reason};
use crate::vendors::private_file;

pub(super) const FIX: &str = "Check that the folder in `path` exists, can be written to, and has room.";

pub(super) struct LogFile(PathBuf);

impl LogFile {
    pub fn new(path: PathBuf) -> Self {
        private_file::restrict(&path);
        Self(path)
    }

    /// With `look_first`, it adds nothing if the file has the entry's first line.
    pub async fn append(&self, entry: String, look_first: bool) -> Sent {
        let path = self.0.clone();
        let appended = tokio::task::spawn_blocking(move || append(&path, &entry, look_first)).await;
        appended.map_err(io::Error::from).flatten().map(|()| None).map_err(|error| self.failure(&error))
    }

    pub fn check(&self) -> Checked {
        let opened = match File::options().append(true).open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                tempfile::tempfile_in(Path::new(".").join(&self.0).with_file_name(""))
            }
            opened => opened,
        };
        opened.map(|_| Check::Passed).map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &io::Error) -> Failure {
        Failure {
            // Unlike a request, a write that failed is not still on its way.
            arrival: Arrival::NotApplied,
            ..Failure::new(Reason::Unavailable, format!("{} could not be written: {error}", self.0.display()))
        }
    }
}

/// Opens the file anew each time, so that it can be rotated.
fn append(path: &Path, entry: &str, look_first: bool) -> io::Result<()> {
    private_file::restrict(path);
    let mut file = private_file::options().read(true).append(true).create(true).open(path)?;
    file.lock()?;
    // A crash may have left half a line, which must not swallow this one.
    if ends_in_mid_line(&mut file)? {
        file.write_all(b"\n")?;
    }
    if !(look_first && has_line(&mut file, entry.lines().next().unwrap_or_default())?) {
        file.write_all(format!("{entry}\n").as_bytes())?;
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
