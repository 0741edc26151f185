//! Grafana Alerting's webhook contact point.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;

use super::alertmanager::read_group;
use super::{Request, Sender, WebhookEvent, proof};
use crate::vendors::http::Secret;
use crate::vendors::signing::Keys;

const DEFAULT_SIGNATURE_HEADER: &str = "X-Grafana-Alerting-Signature";

/// A webhook contact point of Grafana Alerting.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrafanaAlerting {
    /// The contact point's HMAC secret, or its Authorization credentials.
    secrets: Keys<Secret>,
    /// The contact point's HMAC header. The default is `X-Grafana-Alerting-Signature`.
    signature_header: Option<String>,
    /// The contact point's timestamp header. With it, every request must have a signed time under five minutes old.
    timestamp_header: Option<String>,
    /// The label that names the service, if it is not `service`, `service_name` or `ml_app`.
    service_label: Option<String>,
}

impl Sender for GrafanaAlerting {
    fn may_be_batch(&self, request: &Request<'_>) -> bool {
        let name = self.signature_header.as_deref().unwrap_or(DEFAULT_SIGNATURE_HEADER).to_ascii_lowercase();
        (request.header)(&name).is_some() || proof::token(&self.secrets, request).is_ok()
    }

    fn verify(&self, request: &Request<'_>, now: DateTime<Utc>) -> Result<(), String> {
        let header = |name: &str| {
            (request.header)(&name.to_ascii_lowercase()).ok_or_else(|| format!("the {name} header is missing"))
        };
        let signature = header(self.signature_header.as_deref().unwrap_or(DEFAULT_SIGNATURE_HEADER));
        let signs = |parts: &[&[u8]]| Ok::<_, String>(self.secrets.signed(parts, hex::decode(signature.clone()?)));

        // The configuration decides whether a time is signed. If the request did, it could leave the time out.
        if let Some(name) = &self.timestamp_header {
            let timestamp = header(name)?;
            if !signs(&[timestamp.as_bytes(), b":", request.body])? {
                return Err(proof::NO_MATCH.into());
            }
            return proof::fresh(name, timestamp, now);
        }
        if signature.is_err() && header("Authorization").is_ok() {
            return proof::token(&self.secrets, request);
        }
        if signs(&[request.body])? {
            return Ok(());
        }
        Err(format!("{}; if the contact point has a timestamp header, name it in `timestamp_header`", proof::NO_MATCH))
    }

    fn parse(&self, request: &Request<'_>) -> Result<WebhookEvent, String> {
        read_group("grafana_alerting", self.service_label.as_deref(), request.body)
    }
}
