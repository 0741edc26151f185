//! A successful reply, read whole.

use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use super::{Failure, Reason};

/// A reply with a 2xx status.
#[derive(Debug)]
pub struct Reply {
    pub(super) vendor: &'static str,
    pub(super) headers: HeaderMap,
    /// The body, decompressed.
    pub body: Vec<u8>,
}

impl Reply {
    /// A header's value, if it is there and is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body as JSON. A failure names the field at fault but not its value, which may be private.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&self.body)).map_err(|error| {
            let fault = match error.inner().classify() {
                Category::Data => format!("has an unexpected shape at `{:.100}`", error.path().to_string()),
                _ => "is not JSON".to_owned(),
            };
            Failure::new(Reason::BadReply, format!("{}'s reply {fault}", self.vendor))
        })
    }
}
