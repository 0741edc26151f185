//! The parameters of a query whose conditions depend on what was asked for.

use sqlx::any::AnyRow;
use sqlx::{AnyPool, AssertSqlSafe, FromRow};

use super::{Result, Services};

#[derive(Default)]
pub(super) struct Parameters(Vec<String>);

impl Parameters {
    /// Returns its placeholder.
    pub fn add(&mut self, value: impl Into<String>) -> String {
        self.0.push(value.into());
        format!("${}", self.0.len())
    }

    /// What follows `LOWER(column)` to ask whether that holds `text`, in any case.
    pub fn containing(&mut self, text: &str) -> String {
        let escaped = text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        format!("LIKE LOWER({}) ESCAPE '!'", self.add(format!("%{escaped}%")))
    }

    /// See [`Services::condition`].
    pub fn investigation_within(&mut self, services: &Services, column: &str) -> String {
        let condition = services.condition(column, self.0.len());
        self.0.extend(services.parameters().cloned());
        condition
    }

    /// SQL that holds if a row of `causes` has data of these services alone.
    pub fn cause_within(&mut self, services: &Services) -> String {
        let names = Vec::from_iter(services.parameters().map(|name| self.add(name)));
        match names.join(", ") {
            _ if services.is_all() => "TRUE".into(),
            names if names.is_empty() => "FALSE".into(),
            names => format!(
                "NOT EXISTS (SELECT 1 FROM cause_services held
                             WHERE held.fingerprint = causes.fingerprint AND held.service NOT IN ({names}))"
            ),
        }
    }

    /// Nothing but placeholders and integers may have been spliced into `sql`.
    pub async fn fetch<Row>(self, sql: String, pool: &AnyPool) -> Result<Vec<Row>>
    where
        Row: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        let query = sqlx::query_as(AssertSqlSafe(sql)).persistent(false);
        Ok(self.0.into_iter().fold(query, |query, value| query.bind(value)).fetch_all(pool).await?)
    }
}
