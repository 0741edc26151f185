//! Where the database is, and all that is particular to its engine.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use serde::Deserialize;
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, Executor};
use url::Url;

use super::{Error, Result};

/// Under PagerDuty's five seconds, so that an overloaded racemark answers 503 and is tried again.
const LONGEST_WAIT_FOR_CONNECTION: Duration = Duration::from_secs(3);
const READERS: u32 = 4;

/// The `database` setting.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Database {
    Sqlite(PathBuf),
}

impl Database {
    /// Makes a relative path start from `folder`.
    pub fn anchor(&mut self, folder: &Path) {
        let Self::Sqlite(path) = self;
        *path = folder.join(&path);
    }

    /// Whether it has been created yet.
    pub fn exists(&self) -> bool {
        let Self::Sqlite(path) = self;
        path.exists()
    }

    /// The pool to write through, and the pool to read through.
    ///
    /// SQLite has one writer at a time and makes the others sleep and try again. Queueing for a single
    /// connection instead is fair, and wastes no time.
    pub(super) async fn connect(&self) -> Result<(AnyPool, AnyPool)> {
        sqlx::any::install_default_drivers();
        let Self::Sqlite(path) = self;
        let url = sqlite_url(path).map_err(sqlx::Error::Io)?;
        let writer = sqlite_pool(1).connect(&url).await?;
        sqlx::migrate!("migrations/sqlite").run(&writer).await.map_err(Error::Migration)?;
        Ok((writer, sqlite_pool(READERS).connect_lazy(&url)?))
    }
}

/// Empties the write-ahead log, which still holds what has been deleted.
pub(super) async fn forget_deleted(writer: &AnyPool) -> Result<()> {
    writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").await?;
    Ok(())
}

fn sqlite_url(path: &Path) -> io::Result<String> {
    let file = Url::from_file_path(std::path::absolute(path)?).map_err(|()| io::ErrorKind::InvalidFilename)?;
    Ok(format!("sqlite://{}?mode=rwc", file.path()))
}

fn sqlite_pool(connections: u32) -> AnyPoolOptions {
    AnyPoolOptions::new().max_connections(connections).acquire_timeout(LONGEST_WAIT_FOR_CONNECTION).after_connect(
        |connection, _| {
            // FULL, because a 202 promises that the trigger will outlive a power cut.
            // And `secure_delete`, because what is erased must not linger in the file's free pages.
            Box::pin(async {
                connection
                    .execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
                    .await
                    .map(drop)
            })
        },
    )
}

impl Default for Database {
    fn default() -> Self {
        Self::Sqlite("racemark.db".into())
    }
}

impl TryFrom<String> for Database {
    type Error = &'static str;

    // The URL is never repeated in the error: it may hold a password.
    fn try_from(url: String) -> std::result::Result<Self, Self::Error> {
        match url.split_once("://") {
            Some(("sqlite", path)) if !path.is_empty() && !path.contains(['?', '\0']) && path != ":memory:" => {
                Ok(Self::Sqlite(path.into()))
            }
            Some(("postgres" | "postgresql", _)) => {
                Err("this version has no PostgreSQL support; use a file, as in \"sqlite://racemark.db\"")
            }
            _ => Err("expected `sqlite://` and a file's path, as in \"sqlite://racemark.db\""),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Sqlite(path) = self;
        path.display().fmt(f)
    }
}
