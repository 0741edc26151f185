//! Searching a vendor's list, a page at a time, for a message that may have arrived.

use crate::vendors::http::{Api, Failure, Reason};

const MAX_PAGES: usize = 20;

pub(super) struct Page<T> {
    pub items: Vec<T>,
    /// The next page's cursor, unless this is the last. A page may be empty and yet not be the last.
    pub next: Option<String>,
}

/// `None` only if the whole list was read: a search that was cut short must not lead to a second note.
pub(super) async fn find<T, F: Future<Output = Result<Page<T>, Failure>>>(
    api: &Api,
    page: impl Fn(Option<String>) -> F,
    is_wanted: impl Fn(&T) -> bool,
) -> Result<Option<T>, Failure> {
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let Page { items, next } = page(cursor).await?;
        let found = items.into_iter().find(&is_wanted);
        if found.is_some() || next.is_none() {
            return Ok(found);
        }
        cursor = next;
    }
    Err(api.fail(Reason::BadReply, &format!("has over {MAX_PAGES} pages of notes, too many to search for ours")))
}
