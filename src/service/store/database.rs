//! Where the database is, and all that is particular to its engine.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use serde::Deserialize;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::Migrator;
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe, Connection, Executor, Row, Transaction};
use url::Url;

use super::{Error, Result, postgres_driver};
use crate::vendors::http::Secret;
use crate::vendors::private_file;

/// Under PagerDuty's five seconds, so that an overloaded racemark answers 503 and is tried again.
const LONGEST_WAIT_FOR_CONNECTION: Duration = Duration::from_secs(3);
const READERS: u32 = 4;
const POSTGRES_WRITERS: u32 = 8;

/// A checkpoint keeps writers out while it waits for readers, so it waits briefly and is tried a few times.
const CHECKPOINT: &str = "PRAGMA busy_timeout = 200; PRAGMA wal_checkpoint(TRUNCATE)";
const CHECKPOINT_ATTEMPTS: u32 = 3;
const PAUSE_BETWEEN_CHECKPOINTS: Duration = Duration::from_millis(200);

/// FULL, because a 202 promises that the trigger will outlive a power cut.
/// And `secure_delete`, because what is erased must not linger in the file's free pages.
/// A longer log lets a page that is written often be copied back once.
const SQLITE_SESSION: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 4000";

/// A replica that freezes in a transaction must not keep its jobs' rows locked for longer than their leases.
const POSTGRES_SESSION: &str = "SET idle_in_transaction_session_timeout = '10s'; SET statement_timeout = '30s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The `database` setting.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Database {
    Sqlite(PathBuf),
    Postgres {
        url: Secret,
        /// The URL without its credentials and parameters.
        shown: String,
    },
}

/// The open database.
#[derive(Clone)]
pub(super) struct Pools {
    pub writer: AnyPool,
    pub readers: AnyPool,
    /// Whether other replicas may be using it.
    pub is_shared: bool,
    pub sqlite_file: Option<PathBuf>,
}

impl Database {
    /// Makes a relative path start from `folder`.
    pub fn anchor(&mut self, folder: &Path) {
        if let Self::Sqlite(path) = self {
            *path = folder.join(&path);
        }
    }

    /// Whether it has been created yet. A server's is created by its administrator.
    pub fn exists(&self) -> bool {
        !matches!(self, Self::Sqlite(path) if !path.exists())
    }

    /// What to do if it cannot be opened.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "Check that its folder exists and that this user may write there, or change `database`.",
            Self::Postgres { .. } => {
                "Check the host and the credentials in `database`, that the database exists, and that its user may \
                 create tables."
            }
        }
    }

    pub(super) async fn connect(&self) -> Result<Pools> {
        postgres_driver::install();
        match self {
            // SQLite has one writer at a time and makes the others sleep and try again. Queueing for a single
            // connection instead is fair, and wastes no time.
            Self::Sqlite(path) => {
                let file = private_sqlite_file(path).map_err(sqlx::Error::Io)?;
                let url = sqlite_url(&file).map_err(sqlx::Error::Io)?;
                let pool = |size| pool(size, SQLITE_SESSION).test_before_acquire(false);
                let writer = pool(1).connect(&url).await?;
                migrate(&mut *writer.acquire().await?, sqlx::migrate!("migrations/sqlite")).await?;
                Ok(Pools {
                    writer,
                    readers: pool(READERS).connect_lazy(&url)?,
                    is_shared: false,
                    sqlite_file: Some(file),
                })
            }
            // Outside the pool, which would hide the cause of a failure, and whose time limits a migration may pass.
            Self::Postgres { url, .. } => {
                let connecting =
                    tokio::time::timeout(LONGEST_WAIT_FOR_CONNECTION * 3, AnyConnection::connect(url.expose()));
                let mut connection =
                    connecting.await.map_err(|_| sqlx::Error::Io(io::ErrorKind::TimedOut.into()))??;
                migrate(&mut connection, sqlx::migrate!("migrations/postgres")).await?;
                connection.close().await?;
                let pool = |size| pool(size, POSTGRES_SESSION).connect_lazy(url.expose());
                Ok(Pools {
                    writer: pool(POSTGRES_WRITERS)?,
                    readers: pool(READERS)?,
                    is_shared: true,
                    sqlite_file: None,
                })
            }
        }
    }
}

impl Pools {
    /// Starts a transaction that will write.
    ///
    /// SQLite waits for another process's lock only if the transaction has read nothing yet, so it is taken at once.
    pub async fn begin(&self) -> sqlx::Result<Transaction<'static, Any>> {
        if self.is_shared { self.writer.begin().await } else { self.writer.begin_with("BEGIN IMMEDIATE").await }
    }

    /// What ends a query that picks a row to change, so that replicas pass over each other's.
    pub fn skip_locked(&self) -> &'static str {
        if self.is_shared { "FOR UPDATE SKIP LOCKED" } else { "" }
    }

    /// A table of the elements of the JSON list in `$1`, as the column `value`.
    pub fn json_rows(&self) -> &'static str {
        if self.is_shared { "jsonb_array_elements(CAST($1 AS JSONB))" } else { "json_each($1)" }
    }

    /// `sql`, with that table in place of `{rows}`.
    pub fn with_rows(&self, sql: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(sql.replace("{rows}", self.json_rows()))
    }

    /// Empties SQLite's write-ahead log, which still holds what has been deleted.
    pub async fn forget_deleted(&self) -> Result<()> {
        if self.is_shared {
            return Ok(());
        }
        let mut connection = self.readers.acquire().await?;
        // Its short timeout must not go back into the pool.
        connection.close_on_drop();
        for _ in 0..CHECKPOINT_ATTEMPTS {
            // Being blocked is no error to SQLite, which says so in the result.
            let result = connection.fetch_all(CHECKPOINT).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
            if result.try_get::<i64, _>("busy")? == 0 {
                return Ok(());
            }
            tokio::time::sleep(PAUSE_BETWEEN_CHECKPOINTS).await;
        }
        Err(Error::LogInUse)
    }
}

async fn migrate(connection: &mut AnyConnection, of_engine: Migrator) -> Result<()> {
    let all = [sqlx::migrate!("migrations/common"), of_engine].map(|set| set.migrations.into_owned()).concat();
    // Migrations only add, so a replica can restart while a newer one has gone further.
    let mut migrator = Migrator::with_migrations(all);
    migrator.set_ignore_missing(true).run(connection).await.map_err(Error::Migration)
}

/// Creates the file if need be, makes it private, and returns its real path. SQLite gives a new log the file's mode.
fn private_sqlite_file(path: &Path) -> io::Result<PathBuf> {
    if !path.exists() {
        private_file::options().append(true).create(true).open(path)?;
    }
    let file = path.canonicalize()?;
    for suffix in ["", "-wal", "-shm"] {
        let mut name = file.clone().into_os_string();
        name.push(suffix);
        private_file::restrict(name.as_ref());
    }
    Ok(file)
}

fn sqlite_url(path: &Path) -> io::Result<String> {
    let file = Url::from_file_path(path).map_err(|()| io::ErrorKind::InvalidFilename)?;
    Ok(format!("sqlite://{}?mode=rwc", file.path()))
}

fn pool(connections: u32, session: &'static str) -> AnyPoolOptions {
    let options = AnyPoolOptions::new().max_connections(connections).acquire_timeout(LONGEST_WAIT_FOR_CONNECTION);
    options.after_connect(move |connection, _| Box::pin(async move { connection.execute(session).await.map(drop) }))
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
        match url.trim().split_once("://") {
            Some(("sqlite", path)) if !path.is_empty() && !path.contains(['?', '\0']) && path != ":memory:" => {
                Ok(Self::Sqlite(path.into()))
            }
            Some(("postgres" | "postgresql", _)) => {
                let unfit = "expected postgres://USER:PASSWORD@HOST/DATABASE, with any `/`, `#` or `?` in the password \
                             percent-encoded";
                // An `@` past the host is the end of a password that was taken for one.
                let parsed =
                    Url::parse(url.trim()).ok().filter(|it| !it.path().contains('@') && it.fragment().is_none());
                let parsed = parsed.ok_or(unfit)?;
                let shown = format!("postgres://{}", &parsed[url::Position::BeforeHost..url::Position::AfterPath]);
                Ok(Self::Postgres { url: url.trim().parse().map_err(|_| unfit)?, shown })
            }
            _ => Err("expected `sqlite://` and a file's path, as in \"sqlite://racemark.db\", or a `postgres://` URL"),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres { shown, .. } => shown.fmt(f),
        }
    }
}
