//! Reading the files that a command names.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use crate::manifest::Manifest;
use crate::trace::{ReadError, Recording};

const MAX_FILE_BYTES: u64 = Recording::MAX_DOCUMENT_BYTES;

/// The files as one recording.
pub(super) fn recording(
    paths: &[PathBuf],
    parse: fn(&[u8]) -> Result<Recording, ReadError>,
) -> anyhow::Result<Recording> {
    let mut recording = Recording::default();
    for path in paths {
        let bytes = read(path).with_context(|| format!("cannot read {}", name(path)))?;
        recording.merge(parse(&bytes).with_context(|| name(path))?);
    }
    Ok(recording)
}

pub(super) fn manifest(path: &Path) -> anyhow::Result<Manifest> {
    let bytes = read(path).with_context(|| format!("cannot read the manifest {}", name(path)))?;
    Manifest::parse(bytes).with_context(|| format!("manifest {}", name(path)))
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let (source, size): (Box<dyn Read>, u64) = if is_stdin(path) {
        if io::stdin().is_terminal() {
            bail!("nothing is piped in; name a file instead of -");
        }
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            bail!("it is a folder; name the files in it");
        }
        (Box::new(file), metadata.len())
    };
    let mut bytes = Vec::new();
    if size <= MAX_FILE_BYTES {
        bytes.reserve_exact(size as usize + 1);
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if size.max(bytes.len() as u64) > MAX_FILE_BYTES {
        bail!("it is over {} GiB, the limit for one file; split it, and name all the parts", MAX_FILE_BYTES >> 30);
    }
    Ok(bytes)
}
