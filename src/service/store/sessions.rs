//! Sign-ins that were ended before their cookies expired.

use chrono::{DateTime, Utc};

use super::{Result, Store, Timestamp};

impl Store {
    pub async fn revoke_session(&self, id: &str, expires_at: DateTime<Utc>) -> Result<()> {
        let insert =
            sqlx::query("INSERT INTO revoked_sessions (id, expires_at) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(id).bind(Timestamp::from(expires_at)).execute(&self.pools.writer).await?;
        let forget = sqlx::query("DELETE FROM revoked_sessions WHERE expires_at < $1");
        forget.bind(self.now()).execute(&self.pools.writer).await?;
        Ok(())
    }

    pub async fn is_session_revoked(&self, id: &str) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM revoked_sessions WHERE id = $1").bind(id);
        Ok(query.fetch_optional(&self.pools.readers).await?.is_some())
    }
}
