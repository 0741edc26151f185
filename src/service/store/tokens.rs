//! The model's use of tokens in each UTC day, which a restart must not forget.

use chrono::{DateTime, Utc};

use super::{JobTransaction, Result, Store, Timestamp};

impl Store {
    pub async fn tokens_today(&self) -> Result<u64> {
        let query = sqlx::query_scalar("SELECT tokens FROM token_use WHERE day = $1").bind(day(self.now()));
        Ok(query.fetch_optional(&self.pools.readers).await?.map_or(0, i64::unsigned_abs))
    }
}

impl JobTransaction<'_> {
    pub async fn spend_tokens(&mut self, tokens: u32) -> Result<()> {
        let add = sqlx::query(
            "INSERT INTO token_use (day, tokens) VALUES ($1, $2)
             ON CONFLICT (day) DO UPDATE SET tokens = token_use.tokens + $2",
        );
        add.bind(day(self.now)).bind(i64::from(tokens)).execute(&mut *self.transaction).await?;
        Ok(())
    }
}

fn day(time: Timestamp) -> String {
    DateTime::<Utc>::from(time).date_naive().to_string()
}
