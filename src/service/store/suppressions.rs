//! Suppressions that were made on a page. They count as the manifest's do, and need no restart.

use chrono::{DateTime, Days, NaiveTime, Utc};
use serde_json::json;

use super::audit::hash;
use super::{AuditEvent, Author, Json, Result, Store, Timestamp};
use crate::analysis::meaning::Suppression;

pub struct StoredSuppression {
    pub id: String,
    pub(crate) entry: Suppression,
    pub made_by: String,
}

impl Store {
    /// Those that have not run out.
    pub async fn suppressions(&self) -> Result<Vec<StoredSuppression>> {
        let query = sqlx::query_as("SELECT id, entry, made_by FROM suppressions WHERE expires_at > $1 ORDER BY id");
        let rows: Vec<(String, Json, String)> = query.bind(self.now()).fetch_all(&self.pools.readers).await?;
        rows.into_iter()
            .map(|(id, entry, made_by)| Ok(StoredSuppression { id, entry: entry.parse()?, made_by }))
            .collect()
    }

    /// The entry must be redacted already. Doing it twice changes nothing more.
    pub(crate) async fn suppress(&self, entry: &Suppression, investigation: &str, author: Author<'_>) -> Result<()> {
        let (mut transaction, now, document) = (self.pools.begin().await?, self.now(), Json::of(entry)?);
        let end = entry.until.and_then(|until| until.checked_add_days(Days::new(1)));
        let end = end.map_or(DateTime::<Utc>::MAX_UTC, |day| day.and_time(NaiveTime::MIN).and_utc());
        let insert = sqlx::query(
            "INSERT INTO suppressions (id, investigation_id, entry, made_by, expires_at, kept_at)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(hash(&document)).bind(investigation).bind(&document).bind(author.name);
        if insert.bind(Timestamp::from(end)).bind(now).execute(&mut *transaction).await?.rows_affected() > 0 {
            event("suppressed", entry, author)?.append(&mut transaction, investigation, now).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn lift(&self, suppression: &StoredSuppression, author: Author<'_>) -> Result<()> {
        let mut transaction = self.pools.begin().await?;
        let delete = sqlx::query_scalar("DELETE FROM suppressions WHERE id = $1 RETURNING investigation_id");
        let made_in: Vec<String> = delete.bind(&suppression.id).fetch_all(&mut *transaction).await?;
        for investigation in made_in {
            let event = event("suppression_lifted", &suppression.entry, author)?;
            event.append(&mut transaction, &investigation, self.now()).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(super) async fn erase_suppressions(&self, cutoff: Timestamp) -> Result<u64> {
        let erase = sqlx::query("DELETE FROM suppressions WHERE kept_at < $1").bind(cutoff);
        Ok(erase.execute(&self.pools.writer).await?.rows_affected())
    }
}

fn event(name: &'static str, entry: &Suppression, Author { name: by, credential }: Author<'_>) -> Result<AuditEvent> {
    let detail = json!({ "fingerprint": entry.fingerprint, "until": entry.until, "by": by, "credential": credential });
    Ok(AuditEvent::new(name, detail).with_document(Json::of(entry)?))
}
