//! Which services an investigation holds data of, and so who may see it.

use std::collections::BTreeSet;

use sqlx::{AnyConnection, AssertSqlSafe};

use super::{InvestigationId, JobTransaction, Result, Store};
use crate::analysis::report::EarlierFinding;

/// The services whose data somebody may see.
#[derive(Clone, Debug, Default)]
pub enum Services {
    #[default]
    All,
    Only(BTreeSet<String>),
}

impl Services {
    pub fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    pub fn allows(&self, service: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(service),
        }
    }

    /// SQL that holds if the investigation whose id is in `column` has data of these services alone.
    /// Bind [`Services::parameters`] after the query's `earlier` parameters.
    pub(super) fn condition(&self, column: &str, earlier: usize) -> String {
        let names = match self {
            Self::All => return "TRUE".into(),
            Self::Only(names) if names.is_empty() => return "FALSE".into(),
            Self::Only(names) => Vec::from_iter((1..=names.len()).map(|n| format!("${}", earlier + n))).join(", "),
        };
        let recorded = "SELECT 1 FROM investigation_services held WHERE held.investigation_id = it.id";
        let before_summaries = InvestigationId::before_summaries();
        // A summary is made from one service's traces. Any other report has to say whose it read.
        format!(
            "EXISTS (SELECT 1 FROM investigations it WHERE it.id = {column} AND it.service IN ({names})
                     AND NOT EXISTS ({recorded} AND held.service NOT IN ({names}))
                     AND (it.state <> 'done' OR it.id > '{before_summaries}' OR EXISTS ({recorded})))"
        )
    }

    pub(super) fn parameters(&self) -> impl Iterator<Item = &String> {
        match self {
            Self::All => None,
            Self::Only(names) => Some(names),
        }
        .into_iter()
        .flatten()
    }
}

impl Store {
    /// Whether the investigation with this id, or that of the delivery with it, has data of `services` alone.
    pub async fn is_within(&self, id: &str, services: &Services) -> Result<bool> {
        if services.is_all() {
            return Ok(true);
        }
        let investigation = "COALESCE((SELECT investigation_id FROM deliveries WHERE id = $1), $1)";
        let sql = format!(
            "SELECT 1 FROM investigations WHERE id = {investigation} AND {}",
            services.condition(investigation, 1)
        );
        let query =
            services.parameters().fold(sqlx::query(AssertSqlSafe(sql)).bind(id), |query, name| query.bind(name));
        Ok(query.fetch_optional(&self.pools.readers).await?.is_some())
    }
}

impl JobTransaction<'_> {
    /// Records the services whose traces were read for the report, and those whose earlier findings it cites.
    pub async fn record_services(&mut self, services: BTreeSet<&str>, cited: &[EarlierFinding]) -> Result<()> {
        for service in services {
            record(&mut self.transaction, &self.investigation, &self.store.redacted(service)).await?;
        }
        for finding in cited {
            let insert = sqlx::query(
                "INSERT INTO investigation_services (investigation_id, service)
                 SELECT $1, service FROM investigations WHERE id = $2 AND service IS NOT NULL ON CONFLICT DO NOTHING",
            );
            insert.bind(&self.investigation).bind(&finding.investigation_id).execute(&mut *self.transaction).await?;
        }
        Ok(())
    }
}

async fn record(connection: &mut AnyConnection, investigation: &str, service: &str) -> Result<()> {
    let insert = sqlx::query(
        "INSERT INTO investigation_services (investigation_id, service) VALUES ($1, $2) ON CONFLICT DO NOTHING",
    );
    insert.bind(investigation).bind(service).execute(connection).await?;
    Ok(())
}
