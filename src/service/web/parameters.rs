//! Query strings and forms, read so that a mistake is told what to change.

use actix_web::HttpRequest;
use actix_web::web::Query;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::form_urlencoded;
use uuid::Uuid;

use super::Problem;

const DEFAULT_LIMIT: u16 = 50;
const MAX_LIMIT: u16 = 200;

/// Which page of a list.
#[derive(Clone, Copy, Deserialize)]
pub struct Paging {
    limit: Option<u16>,
    pub before: Option<Uuid>,
}

/// One page of a list.
#[derive(Serialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `before` of the next page, if there is one.
    pub next: Option<String>,
}

impl Paging {
    /// Refuses any parameter but its own and `others`.
    pub fn of(request: &HttpRequest, others: &[&str]) -> Result<Self, Problem> {
        let mut names = form_urlencoded::parse(request.query_string().as_bytes());
        let are_known = names.all(|(name, _)| ["limit", "before"].iter().chain(others).any(|known| *known == name));
        let paging = query::<Self>(request).ok().filter(|it| are_known && (1..=MAX_LIMIT).contains(&it.limit()));
        paging.ok_or_else(|| {
            let others: String = others.iter().map(|name| format!("`{name}`; ")).collect();
            Problem::BadRequest(format!(
                "the parameters are {others}`limit`, from 1 to {MAX_LIMIT}; and `before`, a page's `next`"
            ))
        })
    }

    fn limit(self) -> u16 {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }

    /// One more than a page, which shows whether there is another.
    pub fn to_fetch(self) -> u16 {
        self.limit() + 1
    }

    pub fn page<T>(self, mut items: Vec<T>, id: impl Fn(&T) -> String) -> Page<T> {
        let has_more = items.len() > usize::from(self.limit());
        items.truncate(self.limit().into());
        Page { next: items.last().filter(|_| has_more).map(id), items }
    }
}

pub fn query<T: DeserializeOwned>(request: &HttpRequest) -> Result<T, Problem> {
    form(request.query_string().as_bytes())
}

/// A field that was left empty counts as absent.
pub fn form<T: DeserializeOwned>(encoded: &[u8]) -> Result<T, Problem> {
    let filled = form_urlencoded::parse(encoded).filter(|(_, value)| !value.trim().is_empty());
    let filled = form_urlencoded::Serializer::new(String::new()).extend_pairs(filled).finish();
    if filled.contains("%00") {
        return Err(Problem::BadRequest("a parameter cannot hold a NUL".into()));
    }
    Query::<T>::from_query(&filled)
        .map(Query::into_inner)
        .map_err(|error| Problem::BadRequest(format!("{:.300}", error.to_string())))
}
