//! The redaction key of commands that have no configuration. A user's runs share it, so one value has one pseudonym.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::NamedTempFile;

use crate::analysis::redact::Redactor;
use crate::service::store::random_key;

pub(super) const VARIABLE: &str = "RACEMARK_REDACTION_KEY";

/// It asks for the key only once it has something to hide, so most runs touch no file.
pub(super) fn redactor() -> Redactor {
    Redactor::with_lazy_key(|| {
        let given = env::var(VARIABLE).ok().filter(|key| !key.is_empty());
        // With nowhere to keep one, a key for this run hides as much.
        given.or_else(|| stored().ok()).unwrap_or_else(random_key)
    })
}

/// Reads it from the user's state folder. The first command to ask makes it.
pub(super) fn stored() -> io::Result<String> {
    let folder = state_folder().ok_or_else(|| io::Error::other("there is no home folder"))?.join("racemark");
    let path = folder.join("redaction.key");
    let key = read_or_create(&folder, &path);
    key.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

fn read_or_create(folder: &Path, path: &Path) -> io::Result<String> {
    if !path.exists() {
        fs::create_dir_all(folder)?;
        // It is private from the start, and appears whole or not at all, so commands that start together agree.
        let mut file = NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", random_key())?;
        if let Err(failure) = file.persist_noclobber(path)
            && failure.error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(failure.error);
        }
    }
    let key = fs::read_to_string(path)?.trim().to_owned();
    if key.is_empty() { Err(io::Error::other("it is empty")) } else { Ok(key) }
}

fn state_folder() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    chosen.or_else(|| Some(env::home_dir()?.join(".local/state")))
}
