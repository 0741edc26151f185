//! Walking through JSON text without decoding or copying it.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};
use serde_json::Value;

use super::{MAX_DEPTH, parse};

/// The text of one valid JSON value.
#[derive(Clone, Copy, Debug, Hash)]
pub(in crate::analysis::trace) struct Raw<'a>(&'a str);

impl<'a> Raw<'a> {
    /// `None` unless the whole of `text` is one value.
    pub(in crate::analysis::trace) fn new(text: &'a str) -> Option<Self> {
        Cursor::new(text).raw().ok().filter(|raw| raw.0.len() == text.trim().len())
    }

    pub(in crate::analysis::trace) fn get(self) -> &'a str {
        self.0
    }

    pub(in crate::analysis::trace) fn is_null(self) -> bool {
        self.0 == "null"
    }

    /// Whether it is null or an empty string.
    pub(in crate::analysis::trace) fn is_blank(self) -> bool {
        matches!(self.0, "null" | "\"\"")
    }

    pub(in crate::analysis::trace) fn is_structure(self) -> bool {
        self.0.starts_with(['[', '{'])
    }

    /// Whether it has too few brackets to be nested more than `MAX_DEPTH` deep.
    pub(in crate::analysis::trace) fn is_surely_shallow(self) -> bool {
        self.0.len() <= MAX_DEPTH || memchr::memchr2_iter(b'{', b'[', self.0.as_bytes()).nth(MAX_DEPTH).is_none()
    }

    /// `None` if it is nested more than `MAX_DEPTH` deep.
    pub(in crate::analysis::trace) fn value(self) -> Option<Value> {
        match self.string() {
            Some(text) => Some(text.into()),
            None => parse(self.0).map(|(value, _)| value),
        }
    }

    pub(in crate::analysis::trace) fn string(self) -> Option<Cow<'a, str>> {
        let inside = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if !inside.as_bytes().contains(&b'\\') {
            return Some(inside.into());
        }
        let mut jiter = Jiter::with_tape(self.0.as_bytes(), Vec::with_capacity(inside.len()));
        jiter.known_str().ok().map(|text| text.to_owned().into())
    }

    /// A string's text, or a number's digits, however many.
    pub(in crate::analysis::trace) fn text(self) -> Option<Cow<'a, str>> {
        self.string().or_else(|| {
            self.0.starts_with(|first: char| first.is_ascii_digit() || first == '-').then_some(self.0.into())
        })
    }

    /// An integer, which protobuf's JSON writes in quotes.
    pub(in crate::analysis::trace) fn unquoted_integer(self) -> Option<Self> {
        let digits = self.0.trim_matches('"');
        digits.parse::<i64>().is_ok().then_some(Self(digits))
    }

    /// The items of a list; none if this is not one.
    pub(in crate::analysis::trace) fn items(self) -> Vec<Self> {
        Cursor::new(self.0).raw_items().unwrap_or_default()
    }
}

pub(in crate::analysis::trace) struct Cursor<'a> {
    text: &'a str,
    jiter: Jiter<'a>,
    /// The first value that was passed over for not being the list or object asked for.
    pub(in crate::analysis::trace) misfit: Option<Raw<'a>>,
}

/// The error says where the text stops being JSON.
pub(in crate::analysis::trace) type Walked<T = ()> = Result<T, JiterError>;

impl<'a> Cursor<'a> {
    /// Python writes `NaN` and `Infinity` into JSON, so they are let through.
    pub(in crate::analysis::trace) fn new(text: &'a str) -> Self {
        Self { text, jiter: Jiter::new(text.as_bytes()).with_allow_inf_nan(), misfit: None }
    }

    /// The text that has been walked through.
    pub(in crate::analysis::trace) fn behind(&self) -> &'a str {
        self.text.get(..self.jiter.current_index()).unwrap_or(self.text)
    }

    /// The text from the next value on.
    pub(in crate::analysis::trace) fn ahead(&mut self) -> Walked<&'a str> {
        self.jiter.peek()?;
        Ok(&self.text[self.behind().len()..])
    }

    #[inline]
    pub(in crate::analysis::trace) fn raw(&mut self) -> Walked<Raw<'a>> {
        let peek = self.jiter.peek()?;
        let start = self.jiter.current_index();
        match peek {
            Peek::String => self.jiter.known_bytes().map(drop)?,
            _ => self.jiter.known_skip(peek)?,
        }
        Ok(Raw(self.text.get(start..self.jiter.current_index()).unwrap_or("null")))
    }

    pub(in crate::analysis::trace) fn skip(&mut self) -> Walked {
        self.jiter.next_skip()
    }

    /// Stops at each value of an object, which `visit` must consume. A key comes with its escapes.
    #[inline]
    pub(in crate::analysis::trace) fn fields(&mut self, mut visit: impl FnMut(&mut Self, &'a str) -> Walked) -> Walked {
        if self.jiter.peek()? != Peek::Object {
            return self.pass_misfit();
        }
        let text = self.text;
        // Jiter lends a key only until its next step, though the key is a part of the text.
        let in_text = |key: &[u8]| {
            let start = key.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
            text.get(start..start.wrapping_add(key.len())).unwrap_or_default()
        };
        let mut next = self.jiter.next_object_bytes()?.map(in_text);
        while let Some(key) = next {
            visit(self, key)?;
            next = self.jiter.next_key_bytes()?.map(in_text);
        }
        Ok(())
    }

    /// Stops at each item of a list, which `visit` must consume.
    #[inline]
    pub(in crate::analysis::trace) fn items(&mut self, mut visit: impl FnMut(&mut Self) -> Walked) -> Walked {
        if self.jiter.peek()? != Peek::Array {
            return self.pass_misfit();
        }
        let mut next = self.jiter.known_array()?;
        while next.is_some() {
            visit(self)?;
            next = self.jiter.array_step()?;
        }
        Ok(())
    }

    /// Visits each string and number in the next value, with the nearest key above it.
    pub(in crate::analysis::trace) fn each_scalar(&mut self, key: &str, visit: &mut dyn FnMut(&str, &str)) -> Walked {
        match self.jiter.peek()? {
            Peek::Object => self.fields(|cursor, key| cursor.each_scalar(key, visit)),
            Peek::Array => self.items(|cursor| cursor.each_scalar(key, visit)),
            Peek::String => self.jiter.known_str().map(|text| visit(key, text)),
            _ => self.raw().map(|scalar| scalar.text().iter().for_each(|number| visit(key, number))),
        }
    }

    pub(in crate::analysis::trace) fn raw_items(&mut self) -> Walked<Vec<Raw<'a>>> {
        let mut items = Vec::new();
        self.items(|cursor| cursor.raw().map(|item| items.push(item))).map(|()| items)
    }

    /// Null stands for an empty list or object.
    fn pass_misfit(&mut self) -> Walked {
        let found = self.raw()?;
        self.misfit = self.misfit.or(Some(found).filter(|found| !found.is_null()));
        Ok(())
    }
}

/// A key without its escapes.
pub(in crate::analysis::trace) fn unescaped(key: &str) -> Cow<'_, str> {
    if !key.as_bytes().contains(&b'\\') {
        return key.into();
    }
    Raw(&format!("\"{key}\"")).string().map_or(key.into(), |key| key.into_owned().into())
}
