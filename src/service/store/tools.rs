//! What each service's tools are taken to do, and what was learned of them from their values.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::intake::for_all;
use super::{JobTransaction, Json, Result, Store, Timestamp};
use crate::analysis::meaning::{Manifest, ServiceTool, ToolMeaning};

const MAX_OF_A_SERVICE: i64 = 500;
const MAX_IN_ALL: i64 = 20_000;
const MAX_NAME_BYTES: usize = 256;
const MAX_MEANING_BYTES: usize = 8 << 10;

/// A tool, as the API lists it.
#[derive(Debug, Serialize)]
pub struct KeptTool {
    pub service: String,
    #[serde(flatten)]
    pub(crate) meaning: ToolMeaning,
    seen_at: Timestamp,
}

impl Store {
    /// The tools of the services that `is_wanted`, by service, and the least sure first.
    pub async fn tools(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<KeptTool>> {
        let query = sqlx::query_as("SELECT service, meaning, kept_at FROM tools");
        let rows: Vec<(String, Json, Timestamp)> = query.fetch_all(&self.pools.readers).await?;
        let mut tools = Vec::new();
        for (service, meaning, seen_at) in rows.into_iter().filter(|(service, ..)| is_wanted(service)) {
            tools.push(KeptTool { service, meaning: meaning.parse()?, seen_at });
        }
        tools.sort_by_cached_key(|tool| (tool.service.clone(), tool.meaning.certainty, tool.meaning.name.clone()));
        Ok(tools)
    }

    /// A configured manifest, with what has been learned under it, and the suppressions that were made on a page.
    pub async fn complete_manifest(&self, manifest: &Manifest) -> Result<Manifest> {
        let query =
            sqlx::query_as("SELECT service, learned FROM tools WHERE learned IS NOT NULL AND declarations = $1");
        let rows: Vec<(String, String)> =
            query.bind(manifest.declarations_digest()).fetch_all(&self.pools.readers).await?;
        let mut by_service = BTreeMap::<String, String>::new();
        for (service, entry) in rows {
            by_service.entry(service).or_default().push_str(&entry);
        }
        let mut manifest = manifest.with_learned(by_service);
        manifest.suppress.extend(self.suppressions().await?.into_iter().map(|stored| stored.entry));
        Ok(manifest)
    }

    pub(super) async fn erase_tools(&self, cutoff: Timestamp) -> Result<u64> {
        let erase = sqlx::query("DELETE FROM tools WHERE kept_at < $1").bind(cutoff);
        Ok(erase.execute(&self.pools.writer).await?.rows_affected())
    }
}

impl JobTransaction<'_> {
    /// Replaces each tool's row, so nothing is ever added up. What was learned gives way only to read-backs or a declaration.
    pub(crate) async fn keep_tools(&mut self, tools: &[ServiceTool]) -> Result<()> {
        // In one order, so that two replicas cannot deadlock.
        let mut rows = BTreeMap::new();
        for ServiceTool { service, meaning, declarations } in tools {
            let (key, json) = ([service, &meaning.name], Json::of(meaning)?);
            let is_fit = |name: &&String| name.len() <= MAX_NAME_BYTES && !name.contains('\0');
            if key.iter().all(is_fit) && json.as_str().len() <= MAX_MEANING_BYTES {
                let rest = (meaning.certainty, json.as_str().to_owned(), &meaning.learned, declarations);
                rows.insert(key, rest);
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        let now = self.now.millis();
        let values = rows.iter().map(|([service, name], (certainty, meaning, learned, declarations))| {
            (service, name, certainty, meaning, learned, declarations, now)
        });
        let upsert = "INSERT INTO tools (service, name, certainty, meaning, learned, declarations, kept_at)
            SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5, CAST(value ->> 6 AS BIGINT)
            FROM {rows} WHERE TRUE
            ON CONFLICT (service, name) DO UPDATE
            SET certainty = excluded.certainty, meaning = excluded.meaning, learned = excluded.learned,
                declarations = excluded.declarations, kept_at = excluded.kept_at
            WHERE tools.learned IS NULL OR excluded.learned IS NOT NULL OR excluded.certainty = 'declared'";
        for_all(&self.store.pools, &mut self.transaction, upsert, Vec::from_iter(values).into_iter()).await?;

        for service in BTreeSet::from_iter(rows.keys().map(|[service, _]| *service)) {
            let trim = sqlx::query(
                "DELETE FROM tools WHERE service = $1 AND name NOT IN (
                     SELECT name FROM tools WHERE service = $1 ORDER BY learned IS NULL, kept_at DESC, name LIMIT $2)",
            );
            trim.bind(service).bind(MAX_OF_A_SERVICE).execute(&mut *self.transaction).await?;
        }
        let trim = sqlx::query(
            "DELETE FROM tools WHERE kept_at <= (SELECT kept_at FROM tools ORDER BY kept_at DESC LIMIT 1 OFFSET $1)",
        );
        trim.bind(MAX_IN_ALL).execute(&mut *self.transaction).await?;
        Ok(())
    }
}
