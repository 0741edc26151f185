//! What a private network needs: its own certificate authorities, and a way out.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Certificate, NoProxy, Proxy};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{Failure, Reason, Secret};

/// Several times the size of a whole system's bundle.
const MAX_PEM_BYTES: u64 = 4 << 20;

/// The `[http]` table: how every source, model and sink is reached.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Http")]
pub struct Settings {
    /// PEM files, of up to 4 MiB each, of certificate authorities to trust besides the system's.
    ca_files: Vec<PathBuf>,
    /// As in `http://user:password@proxy.internal:3128`. It replaces `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
    proxy: Option<Secret>,
    /// The domains, addresses and networks that are reached without `proxy`.
    no_proxy: Vec<String>,
    /// A request waits this long at most for its turn in a rate budget. A longer wait is its caller's to schedule.
    #[serde(skip)]
    pub longest_wait: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ca_files: Vec::new(),
            proxy: None,
            no_proxy: ["localhost", "127.0.0.0/8", "::1"].map(From::from).into(),
            longest_wait: Duration::from_secs(5),
        }
    }
}

impl Settings {
    /// Takes relative paths as being in `folder`.
    pub fn anchor(&mut self, folder: &Path) {
        for path in &mut self.ca_files {
            *path = folder.join(&path);
        }
    }

    pub(super) fn authorities(&self) -> Result<Vec<Certificate>, Failure> {
        let read = |path: &PathBuf| {
            read_certificates(path).map_err(|fault| unusable(format!("http.ca_files: {} {fault}", path.display())))
        };
        Ok(self.ca_files.iter().map(read).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub(super) fn proxy(&self) -> Result<Option<Proxy>, Failure> {
        let Some(address) = &self.proxy else { return Ok(None) };
        let url = Url::parse(address.expose().trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let proxy = url.and_then(|url| Proxy::all(url).ok());
        let proxy = proxy.ok_or_else(|| unusable("http.proxy: expected a URL like http://proxy.internal:3128"))?;
        Ok(Some(proxy.no_proxy(NoProxy::from_string(&self.no_proxy.join(",")))))
    }
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate>, String> {
    let mut pem = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PEM_BYTES + 1).read_to_end(&mut pem))
        .map_err(|error| format!("cannot be read: {error}; check the path"))?;
    if pem.len() as u64 > MAX_PEM_BYTES {
        return Err("is over the limit of 4 MiB; check that it is the right file".into());
    }
    let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| "holds no PEM certificate; convert it with `openssl x509 -inform der`".into())
}

fn unusable(message: impl Into<String>) -> Failure {
    Failure::new(Reason::BadRequest, message)
}
