//! Running the command in a folder of its own.

use std::fs;
use std::process::{Command, Stdio};

use chrono::{TimeDelta, Utc};
use regex::{Captures, Regex};
use tempfile::TempDir;

pub struct Folder(pub TempDir);

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(self, file: &str, text: &str) -> Self {
        fs::write(self.0.path().join(file), text).unwrap();
        self
    }

    pub fn files(&self) -> Vec<String> {
        fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// Runs `racemark ARGS` here, with only these variables.
    pub fn run(&self, args: &str, variables: &[(&str, &str)]) -> Run {
        let mut command = Command::new(env!("CARGO_BIN_EXE_racemark"));
        command.args(args.split(' ')).current_dir(&self.0).env_clear().envs(variables.iter().copied());
        let output = command.stdin(Stdio::null()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

/// An OTLP/JSON recording, moved in time so that it began ten minutes ago.
pub fn made_recent(otlp: &str) -> String {
    let time = Regex::new(r#"(UnixNano": ?")(\d+)"#).unwrap();
    let nanos = |found: &Captures| found[2].parse::<i64>().unwrap();
    let began = time.captures_iter(otlp).map(|found| nanos(&found)).min().unwrap();
    let shift = (Utc::now() - TimeDelta::minutes(10)).timestamp_nanos_opt().unwrap() - began;
    time.replace_all(otlp, |found: &Captures| format!("{}{}", &found[1], nanos(found) + shift)).into_owned()
}
