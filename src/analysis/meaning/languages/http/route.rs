//! A URL as a pattern and the keys that fill it: `/orders/*/refunds` and `7`.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::analysis::meaning::words::{Words, singular, words};
use crate::analysis::meaning::{CanonicalValue, Resource, guess};

pub(super) struct Route {
    /// Without its query, and with `*` for each key.
    pub(super) pattern: String,
    pub(super) keys: Vec<String>,
    pub(super) query: Map<String, Value>,
    /// It ends in a key.
    pub(super) is_item: bool,
    /// It ends in a plural.
    pub(super) is_collection: bool,
    /// It takes a query in its body, which may do anything.
    pub(super) is_query: bool,
    /// It stands for whoever is signed in.
    pub(super) is_own: bool,
}

impl Route {
    pub(super) fn of(url: &str) -> Self {
        let url = url.split('#').next().unwrap_or_default();
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        // With no scheme, only its colon tells a password from an address in a path.
        let user = url.split_once('@').filter(|(user, _)| user.contains(':') && !user.contains('/'));
        let url = user.map_or(url, |(_, rest)| rest);
        let path_start =
            url.find("://").map_or(0, |scheme| url[scheme + 3..].find('/').map_or(url.len(), |at| scheme + 3 + at));
        let (origin, path) = url.split_at(path_start);
        // A password in a URL is no part of what it names.
        let origin = origin.split_once("://").map_or(Cow::Borrowed(origin), |(scheme, host)| {
            format!("{scheme}://{}", host.rsplit('@').next().unwrap_or(host)).to_lowercase().into()
        });
        let mut route = Self {
            pattern: origin.into_owned(),
            keys: Vec::new(),
            query: form(query),
            is_item: false,
            is_collection: false,
            is_query: false,
            is_own: false,
        };
        for (place, segment) in path.trim_end_matches('/').split('/').enumerate() {
            route.pattern.extend((place > 0).then_some('/'));
            route.is_own |= Words("me my self @me").has(segment);
            route.is_query = Words("graphql gql query sql rpc batch").has(segment);
            route.is_item = is_key(segment, route.is_collection);
            route.is_collection = !route.is_item && words(segment).last().is_some_and(|word| singular(word) != *word);
            route.pattern.push_str(if route.is_item { "*" } else { segment });
            route.keys.extend(route.is_item.then(|| segment.to_owned()));
        }
        route
    }

    pub(super) fn is_loopback(&self) -> bool {
        Words("localhost 127.0.0.1").has(self.host_and_path().split([':', '/']).next().unwrap_or_default())
    }

    pub(super) fn host_and_path(&self) -> &str {
        self.pattern.split_once("://").map_or(&self.pattern, |(_, rest)| rest)
    }

    /// As arguments called `key1`, `key2` and so on.
    pub(super) fn numbered_keys(&self) -> impl Iterator<Item = (String, Value)> {
        (1..).zip(&self.keys).map(|(number, key)| (format!("key{number}"), key.as_str().into()))
    }

    /// Gives a resource its name and keys. `query` is the part of the query that says which thing is meant.
    pub(super) fn name<'q>(&self, resource: &mut Resource, query: impl Iterator<Item = (&'q String, &'q Value)>) {
        resource.name.push_str("http/");
        let mut keys = self.keys.iter();
        for text in self.pattern.split('*') {
            resource.name.push_str(text);
            keys.next().into_iter().for_each(|key| resource.push_key(key));
        }
        let mut query: Vec<_> = query.filter(|(name, _)| !guess::is_option(name)).collect();
        query.sort_by_key(|(name, _)| *name);
        for (place, (name, value)) in query.into_iter().enumerate() {
            resource.name.extend([if place == 0 { "?" } else { "&" }, name, "="]);
            resource.push_key(&CanonicalValue::from(value).to_string());
        }
    }
}

fn is_key(segment: &str, follows_a_plural: bool) -> bool {
    let is_api_version = segment
        .strip_prefix(['v', 'V'])
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()) && rest.len() <= 8);
    let is_token = segment.len() >= 20 && !segment.contains(['-', '_', '.']) && segment.starts_with(char::is_uppercase);
    let is_action = || words(segment).len() == 1 && (guess::is_verb(segment) || singular(segment) != segment);
    !is_api_version
        && !segment.is_empty()
        && (segment.contains(|c: char| c.is_ascii_digit() || "@%*".contains(c))
            || is_token
            || follows_a_plural && !is_action())
}

/// The fields of a query or a form.
pub(super) fn form(text: &str) -> Map<String, Value> {
    url::form_urlencoded::parse(text.as_bytes()).map(|(name, value)| (name.into_owned(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_told_from_the_words_of_a_path() {
        for (url, pattern) in [
            ("https://u:p@API.test/v2/orders/7/refunds/?x=1#top", "https://api.test/v2/orders/*/refunds"),
            ("/flags/dark-mode", "/flags/*"),
            ("http://h:81/orders/search", "http://h:81/orders/search"),
            ("https://h", "https://h"),
            ("admin:pw@api.test/bins/7", "api.test/bins/*"),
        ] {
            assert_eq!(Route::of(url).pattern, pattern);
        }
    }
}
