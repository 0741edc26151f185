//! The keys that racemark generates. Whoever has the redaction key can test a guess at a pseudonym's value, so it is
//! kept out of the database that holds the pseudonyms.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sqlx::AnyConnection;
use tempfile::NamedTempFile;
use uuid::Uuid;

use super::{Error, Result, Store};

/// A new key, of 244 bits from the system's generator.
pub fn random_key() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

impl Store {
    /// The redaction key for a configuration that has none.
    ///
    /// Beside SQLite it is a file, which the first process to ask writes. Replicas of a PostgreSQL database share
    /// nothing but the database, so none is generated for them.
    pub async fn redaction_key(&self) -> Result<String> {
        let Some(file) = self.key_file() else {
            let key = stored_redaction_key(&mut *self.pools.readers.acquire().await?).await?.ok_or(Error::NoKey)?;
            tracing::warn!("the redaction key is in the database; CHANGELOG.md says how to move it");
            return Ok(key);
        };
        // The database's write lock makes processes that start together take turns.
        let mut lock = self.pools.begin().await?;
        if let Some(key) = file.read().map_err(|error| file.error(error))? {
            return Ok(key);
        }
        if sqlx::query("SELECT id FROM investigations LIMIT 1").fetch_optional(&mut *lock).await?.is_some() {
            tracing::warn!("{} is absent, so a new key is made, which gives new pseudonyms", file.path.display());
        }
        let key = random_key();
        file.write(&key).map_err(|error| file.error(error))?;
        Ok(key)
    }

    /// Deletes the key that release 0.1.0 kept in the database. Call it once the key in use is kept elsewhere.
    pub async fn delete_stored_redaction_key(&self) -> Result<()> {
        sqlx::query("DELETE FROM generated_keys WHERE name = 'redaction'").execute(&self.pools.writer).await?;
        Ok(())
    }

    /// Moves the key that release 0.1.0 kept in a SQLite database to its file, so that pseudonyms stay the same.
    pub(super) async fn move_redaction_key_to_file(&self) -> Result<()> {
        let Some(file) = self.key_file() else { return Ok(()) };
        let Some(key) = stored_redaction_key(&mut *self.pools.writer.acquire().await?).await? else { return Ok(()) };
        // A file that is there already was another database's, or an earlier attempt's.
        file.write(&key).map_err(|error| file.error(error))?;
        self.delete_stored_redaction_key().await?;
        match self.pools.forget_deleted().await {
            Err(Error::LogInUse) => {
                tracing::warn!("another program is reading the database, so the key's bytes stay in it for now");
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// The key of sign-in cookies, which the first process to ask generates. It signs nobody in without a token.
    pub async fn session_key(&self) -> Result<String> {
        // The idle update makes every later asker get the first one's key.
        let query = sqlx::query_scalar(
            "INSERT INTO generated_keys (name, value) VALUES ('sessions', $1)
             ON CONFLICT (name) DO UPDATE SET value = generated_keys.value RETURNING value",
        );
        let mut transaction = self.pools.begin().await?;
        let key = query.bind(random_key()).fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(key)
    }

    fn key_file(&self) -> Option<KeyFile<'_>> {
        let database = self.pools.sqlite_file.as_deref()?;
        Some(KeyFile { path: database.with_added_extension("key"), database })
    }
}

async fn stored_redaction_key(connection: &mut AnyConnection) -> Result<Option<String>> {
    let query = sqlx::query_scalar("SELECT value FROM generated_keys WHERE name = 'redaction'");
    Ok(query.fetch_optional(connection).await?)
}

struct KeyFile<'a> {
    path: PathBuf,
    database: &'a Path,
}

impl KeyFile<'_> {
    fn read(&self) -> io::Result<Option<String>> {
        crate::vendors::private_file::restrict(&self.path);
        match fs::read_to_string(&self.path) {
            Ok(text) if text.trim().is_empty() => Err(io::Error::other("it is empty; restore it, or delete it")),
            Ok(text) => Ok(Some(text.trim().to_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// On return it is on disk, whole and private.
    fn write(&self, key: &str) -> io::Result<()> {
        let folder = self.database.with_file_name("");
        let mut file = NamedTempFile::new_in(&folder)?;
        writeln!(file, "{key}")?;
        #[cfg(unix)]
        self.give_to_databases_owner(file.as_file())?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        #[cfg(unix)]
        fs::File::open(folder)?.sync_all()?;
        Ok(())
    }

    /// As SQLite does with its log, so that a command run as root does not lock the service out.
    #[cfg(unix)]
    fn give_to_databases_owner(&self, file: &fs::File) -> io::Result<()> {
        use std::os::unix::fs::{MetadataExt, fchown};

        let (database, is_root) = (self.database.metadata()?, file.metadata()?.uid() == 0);
        if is_root && database.uid() != 0 {
            fchown(file, Some(database.uid()), Some(database.gid()))?;
        }
        Ok(())
    }

    fn error(&self, error: io::Error) -> Error {
        Error::KeyFile { path: self.path.clone(), error }
    }
}
