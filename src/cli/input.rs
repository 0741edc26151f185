//! Reading the files and the times that a command names.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use chrono::{DateTime, Utc};
use foldhash::HashSet;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use walkdir::{DirEntry, WalkDir};

use super::user_key;
use crate::analysis::meaning::Manifest;
use crate::analysis::trace::text::one_line;
use crate::analysis::trace::{ReadError, Recording};

const MAX_FILE_BYTES: u64 = Recording::MAX_DOCUMENT_BYTES;

/// Less than this is read before a bar could be seen.
const PROGRESS_FROM_BYTES: u64 = 32 << 20;
const STEP_BYTES: u64 = 16 << 20;

/// The files, and those in the folders, as one recording.
pub(super) fn recording(
    paths: &[PathBuf],
    parse: fn(&[u8]) -> Result<Recording, ReadError>,
) -> anyhow::Result<Recording> {
    let files = files(paths)?;
    let progress = progress_bar(&files);
    let (mut recording, mut contents) = (Recording::default(), HashSet::default());
    let (mut any_was_read, mut first_error) = (false, None);
    for path in &files {
        let shown = one_line(&name(path), 60);
        progress.set_message(format!("Loading {shown}"));
        let bytes = load(path, &progress).with_context(|| format!("cannot read {}", name(path)))?;
        // Calls with no id and no time cannot be told from their copies once they are read.
        let is_copy = files.len() > 1 && !contents.insert((bytes.len(), contents.hasher().hash_one(&bytes)));
        if is_copy {
            continue;
        }
        progress.set_message(format!("Parsing {shown}"));
        let mut part = match parse(&bytes) {
            Ok(part) => {
                any_was_read = true;
                part
            }
            Err(error) if paths.contains(path) && !error.is_empty() => return Err(refusal(&error, path)),
            Err(error) => {
                let gap =
                    if error.is_empty() { Recording::default() } else { Recording::unreadable(error.to_string()) };
                first_error.get_or_insert(refusal(&error, path));
                gap
            }
        };
        if files.len() > 1 {
            part.name_file(&shown);
        }
        recording.merge(part);
        progress.inc(bytes.len() as u64);
    }
    match first_error {
        Some(error) if !any_was_read => Err(error),
        _ => Ok(recording),
    }
}

/// The error quotes the file, and is printed whatever the command.
fn refusal(error: &ReadError, path: &Path) -> anyhow::Error {
    anyhow!("{}: {}", name(path), user_key::redactor().keeping_contacts().text(&error.to_string()))
}

/// The paths, with each folder replaced by the files below it that are not hidden.
fn files(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for path in paths {
        if is_stdin(path) || !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let known = files.len();
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown) {
            let entry = entry.with_context(|| format!("cannot read the folder {}", name(path)))?;
            if entry.file_type().is_file() {
                files.push(entry.into_path());
            }
        }
        if files.len() == known {
            bail!("the folder {} has no files", name(path));
        }
    }
    Ok(files)
}

/// Each byte counts twice: when it is loaded, and when it is parsed.
fn progress_bar(paths: &[PathBuf]) -> ProgressBar {
    let bytes: u64 = paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    if bytes < PROGRESS_FROM_BYTES || !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{spinner} {bar:24} {percent:>3}% {wide_msg}");
    let bar = ProgressBar::new(bytes.saturating_mul(2))
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(80));
    bar
}

pub(super) fn manifest(path: &Path) -> anyhow::Result<Manifest> {
    let bytes = read(path).with_context(|| format!("cannot read the manifest {}", name(path)))?;
    let included = |file: &str| read(&path.with_file_name(file)).map_err(|error| error.to_string());
    Manifest::parse_with(&bytes, included).with_context(|| format!("manifest {}", name(path)))
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

pub(super) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    load(path, &ProgressBar::hidden())
}

fn load(path: &Path, progress: &ProgressBar) -> anyhow::Result<Vec<u8>> {
    let (mut source, size): (Box<dyn Read>, u64) = if is_stdin(path) {
        if io::stdin().is_terminal() {
            bail!("nothing is piped in; name a file instead of -");
        }
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            bail!("it is a folder; name a file");
        }
        (Box::new(file), metadata.len())
    };
    let mut bytes = Vec::new();
    if size <= MAX_FILE_BYTES {
        bytes.reserve_exact(size as usize + 1);
        while bytes.len() as u64 <= MAX_FILE_BYTES {
            match source.by_ref().take(STEP_BYTES).read_to_end(&mut bytes)? {
                0 => break,
                loaded => progress.inc(loaded as u64),
            }
        }
    }
    if size.max(bytes.len() as u64) > MAX_FILE_BYTES {
        bail!("it is over {} GiB, the limit for one file; split it, and name all the parts", MAX_FILE_BYTES >> 30);
    }
    Ok(bytes)
}

pub(super) fn time(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let ago =
        || Utc::now().checked_sub_signed(chrono::TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?);
    text.parse().ok().or_else(ago).ok_or("expected a time such as 2026-03-02T10:00:00Z, or a time ago such as 2h")
}
