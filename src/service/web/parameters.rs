//! Query strings and forms, read so that a mistake is told what to change.

use std::ops::Range;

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

/// Which page of a list whose order changes, and so has no cursor.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Offset {
    limit: Option<u16>,
    #[serde(default)]
    offset: u32,
}

/// Refuses any parameter but these.
pub fn allow_only(request: &HttpRequest, known: &[&[&str]]) -> Result<(), Problem> {
    let (known, mut names) = (known.concat(), form_urlencoded::parse(request.query_string().as_bytes()));
    if names.all(|(name, _)| known.contains(&&*name)) {
        return Ok(());
    }
    let known = Vec::from_iter(known.iter().map(|name| format!("`{name}`")));
    Err(Problem::BadRequest(format!("the parameters are {}", known.join(", "))))
}

fn check_limit(limit: Option<u16>) -> bool {
    limit.is_none_or(|limit| (1..=MAX_LIMIT).contains(&limit))
}

impl Offset {
    pub const KEYS: [&str; 2] = ["limit", "offset"];

    pub fn of(request: &HttpRequest) -> Result<Self, Problem> {
        query::<Self>(request).ok().filter(|it| check_limit(it.limit)).ok_or_else(|| {
            Problem::BadRequest(format!("`limit` is from 1 to {MAX_LIMIT}, and `offset` is a page's `next`"))
        })
    }

    fn limit(self) -> u32 {
        self.limit.unwrap_or(DEFAULT_LIMIT).into()
    }

    /// One more than a page, which shows whether there is another.
    pub fn rows(self) -> Range<u32> {
        self.offset..self.offset.saturating_add(self.limit() + 1)
    }

    pub fn page<T>(self, mut items: Vec<T>) -> OffsetPage<T> {
        let next = (items.len() > self.limit() as usize).then(|| self.offset.saturating_add(self.limit()));
        items.truncate(self.limit() as usize);
        OffsetPage { items, previous: (self.offset > 0).then(|| self.offset.saturating_sub(self.limit())), next }
    }
}

#[derive(Serialize)]
pub struct OffsetPage<T> {
    pub items: Vec<T>,
    previous: Option<u32>,
    pub next: Option<u32>,
}

impl Paging {
    pub const KEYS: [&str; 2] = ["limit", "before"];

    pub fn of(request: &HttpRequest) -> Result<Self, Problem> {
        query::<Self>(request).ok().filter(|it| check_limit(it.limit)).ok_or_else(|| {
            Problem::BadRequest(format!("`limit` is from 1 to {MAX_LIMIT}, and `before` is a page's `next`"))
        })
    }

    pub fn limit(self) -> u16 {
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
