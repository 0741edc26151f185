//! How many processes are at work on this database.

use std::time::Duration;

use super::{Result, Store, Timestamp};

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

impl Store {
    /// Says that this replica is alive, and returns how many have said so lately.
    pub async fn heartbeat(&self, replica: &str) -> Result<u32> {
        if !self.pools.is_shared {
            return Ok(1);
        }
        let present = sqlx::query(
            "INSERT INTO replicas (id, seen_at) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET seen_at = $2",
        );
        present.bind(replica).bind(self.now()).execute(&self.pools.writer).await?;
        let absent = sqlx::query("DELETE FROM replicas WHERE seen_at < $1");
        absent.bind(Timestamp::from(self.clock.now() - HEARTBEAT_INTERVAL * 3)).execute(&self.pools.writer).await?;
        let count: i64 = sqlx::query_scalar("SELECT COUNT(*) FROM replicas").fetch_one(&self.pools.writer).await?;
        Ok(count.try_into().unwrap_or(u32::MAX))
    }
}
