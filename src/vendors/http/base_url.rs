//! A vendor's address, and the paths below it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::{self, Deserialize, Deserializer};
use url::{Host, Url};

/// An `http` or `https` address that keeps its path and query when more is added.
///
/// Some addresses are themselves credentials, so only the origin is ever printed.
#[derive(Clone, PartialEq, Eq, JsonSchema)]
#[schemars(inline, description = "")]
pub struct BaseUrl(#[schemars(with = "String")] Url);

/// Why a text is not a [`BaseUrl`]. It does not repeat the text.
#[derive(Debug, thiserror::Error)]
pub enum BadUrl {
    #[error("not a URL ({0}); write it like https://host/path")]
    Malformed(#[from] url::ParseError),
    #[error("the URL must start with http:// or https://")]
    Scheme,
    #[error("the URL holds a user name or password; give credentials in their own keys")]
    Credentials,
}

impl BaseUrl {
    /// An address written in the source, such as a vendor's default.
    ///
    /// # Panics
    /// If the literal is not a valid address.
    pub fn literal(url: &'static str) -> Self {
        url.parse().expect("a built-in URL is valid")
    }

    /// The address with `segments` appended, each percent-encoded so that it stays one segment.
    ///
    /// `None` if a segment is empty, `.` or `..`, which no encoding keeps from naming another path.
    pub fn join(&self, segments: &[&str]) -> Option<Url> {
        let names_another_path = |segment: &&str| matches!(*segment, "" | "." | "..");
        if segments.iter().any(|segment| names_another_path(segment) || segment.contains(char::is_control)) {
            return None;
        }
        let mut url = self.0.clone();
        if !segments.is_empty() {
            url.path_segments_mut().ok()?.pop_if_empty().extend(segments);
        }
        Some(url)
    }

    /// The address without `suffix` (such as `/api/v1`) at the end of its path, if it is there.
    pub fn without_suffix(&self, suffix: &str) -> Self {
        let mut url = self.0.clone();
        if let Some(rest) = self.path().strip_suffix(suffix) {
            url.set_path(rest);
        }
        Self(url)
    }

    /// The host's name or address.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// The whole address, exactly as it was given.
    pub(crate) fn expose(&self) -> &Url {
        &self.0
    }

    /// Whether the address is on this host.
    pub(crate) fn is_loopback(&self) -> bool {
        self.0.host().is_some_and(|host| match host {
            Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.to_canonical().is_loopback(),
        })
    }

    /// The path, without a final slash.
    pub fn path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }

    /// The query string, or nothing.
    pub fn query(&self) -> &str {
        self.0.query().unwrap_or_default()
    }
}

impl FromStr for BaseUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let url = Url::parse(text.trim())?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(BadUrl::Scheme);
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(BadUrl::Credentials);
        }
        Ok(Self(url))
    }
}

impl fmt::Debug for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

impl<'de> Deserialize<'de> for BaseUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(base: &'static str, segments: &[&str]) -> Option<String> {
        BaseUrl::literal(base).join(segments).map(String::from)
    }

    #[test]
    fn keeps_the_path_and_query() {
        assert_eq!(join("https://h/tempo", &["api"]).unwrap(), "https://h/tempo/api");
        assert_eq!(join("https://h/tempo/", &["api"]).unwrap(), "https://h/tempo/api");
        assert_eq!(join("https://h/d?v=1", &["chat"]).unwrap(), "https://h/d/chat?v=1");
        assert_eq!(join("https://h/hook/", &[]).unwrap(), "https://h/hook/");
    }

    #[test]
    fn a_segment_cannot_leave_its_place() {
        assert_eq!(join("https://h", &["a/../b?c#d%2e"]).unwrap(), "https://h/a%2F..%2Fb%3Fc%23d%252e");
        for segment in ["", ".", "..", ".\t."] {
            assert_eq!(join("https://h", &["incidents", segment, "notes"]), None);
        }
    }

    #[test]
    fn refuses_other_schemes_and_inline_credentials() {
        for url in ["localhost:3200", "file:///etc/passwd", "https://me:hunter2@h", "tempo"] {
            assert!(!url.parse::<BaseUrl>().unwrap_err().to_string().contains("hunter2"));
        }
    }
}
