//! What the vendors' three query languages have in common.

/// A parsed condition on a span of type `S`.
pub(super) type Condition<S> = Box<dyn Fn(&S) -> bool>;

/// The rest of a query. Every reader gives `None` for a syntax error.
pub(super) struct Scanner<'a>(pub &'a str);

impl<'a> Scanner<'a> {
    pub fn eat(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(token)?;
        Some(())
    }

    pub fn word(&mut self) -> &'a str {
        let rest = self.0.trim_start();
        let end = rest.find(|c: char| !c.is_alphanumeric() && !"_.@".contains(c)).unwrap_or(rest.len());
        self.0 = &rest[end..];
        &rest[..end]
    }

    /// A quoted string or a list of them.
    pub fn json<T: serde::de::DeserializeOwned>(&mut self) -> Option<T> {
        let mut values = serde_json::Deserializer::from_str(self.0).into_iter();
        let value = values.next()?.ok()?;
        self.0 = &self.0[values.byte_offset()..];
        Some(value)
    }

    /// One or more of `part`, for as long as `joined` finds a separator after one.
    pub fn list<T>(
        &mut self,
        joined: impl Fn(&mut Self) -> bool,
        part: impl Fn(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut parts = vec![part(self)?];
        while joined(self) {
            parts.push(part(self)?);
        }
        Some(parts)
    }

    pub fn at_end(&self) -> bool {
        self.0.trim().is_empty()
    }
}

pub(super) fn all<S: 'static>(conditions: Vec<Condition<S>>) -> Condition<S> {
    Box::new(move |span| conditions.iter().all(|holds| holds(span)))
}

pub(super) fn any<S: 'static>(conditions: Vec<Condition<S>>) -> Condition<S> {
    Box::new(move |span| conditions.iter().any(|holds| holds(span)))
}
