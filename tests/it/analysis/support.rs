//! Running the command and the library as their users do.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use chrono::{TimeZone, Utc};
use racemark::report::RiskLevel;
use racemark::{Manifest, Options, Recording, Report};

/// What a run of the command left behind.
pub(crate) struct Run {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Runs `racemark` from the crate's root, with `stdin` piped in and nothing inherited.
pub(crate) fn racemark(args: &[&str], stdin: impl AsRef<[u8]>) -> Run {
    let mut child = Command::new(env!("CARGO_BIN_EXE_racemark"))
        .args(args)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env_clear()
        .env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("the binary starts");
    let (mut pipe, input) = (child.stdin.take().expect("stdin is piped"), stdin.as_ref().to_vec());
    // A command that refuses its arguments exits without reading, so the write may fail.
    let writer = std::thread::spawn(move || pipe.write_all(&input).ok());
    let output = child.wait_with_output().expect("the binary runs");
    writer.join().expect("the writer does not panic");
    let text = |bytes| String::from_utf8(bytes).expect("output is UTF-8");
    Run { code: output.status.code().expect("no signal"), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// The report on a document, with nothing held back and a fixed date.
pub(crate) fn report(document: impl AsRef<[u8]>, manifest: &str) -> Report {
    let history = Recording::read(document.as_ref()).expect("the document is readable").into_history();
    racemark::analyze(&history, &Manifest::parse(manifest).expect("the manifest is valid"), &options())
}

pub(crate) fn options() -> Options {
    Options::new(Utc.with_ymd_and_hms(2026, 3, 2, 12, 0, 0).single().expect("a date")).risk_level(RiskLevel::Low)
}

/// A path in the labelled data and vendors' schemas, which only `.ci/run` has.
pub(crate) fn shared(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("RACEMARK_SHARED").expect("RACEMARK_SHARED names the folder")).join(path)
}
