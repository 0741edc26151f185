//! What the gate knows of the server's tools, and the requests that it makes by itself: lists and reads.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use foldhash::HashMap;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::call::{self, Call, ReadRequest};
use super::headers::HeaderParams;
use super::lock;
use super::message::{self, Outgoing, Reply};
use super::transport::{Delivery, Transport, TransportError};
use crate::manifest::{Catalogue, Manifest};

const MAX_PAGES: usize = 100;
const LONGEST_LISTING: Duration = Duration::from_secs(10);

pub(super) struct Tools {
    catalogue: Mutex<Catalogue>,
    header_params: Mutex<HashMap<String, HeaderParams>>,
    /// Whether the server let a listing time out. It is held while listing, so that a burst of calls shares one.
    has_timed_out: tokio::sync::Mutex<bool>,
}

impl Tools {
    pub fn new(manifest: Arc<Manifest>) -> Self {
        Self {
            catalogue: Catalogue::new(manifest).into(),
            header_params: Mutex::default(),
            has_timed_out: false.into(),
        }
    }

    pub fn catalogue(&self) -> MutexGuard<'_, Catalogue> {
        lock(&self.catalogue)
    }

    /// Relays the client's `tools/list`, and learns from the response.
    pub async fn relay_list(&self, transport: &impl Transport, request: &Outgoing) -> Delivery {
        match transport.forward(request).await {
            Ok(response) => {
                self.learn(&response);
                Delivery::Relay(response)
            }
            Err(error) => Delivery::Answer(message::protocol_error(&request.id, &error.to_string())),
        }
    }

    /// Lists the tools if the client calls one that it has not listed through the gate.
    pub async fn ensure_listed(&self, transport: &impl Transport, call: &Call) {
        let is_known = || self.catalogue().knows(&call.record.tool);
        if is_known() {
            return;
        }
        let mut has_timed_out = self.has_timed_out.lock().await;
        if !*has_timed_out && !is_known() && timeout(LONGEST_LISTING, self.list(transport, &call.meta)).await.is_err() {
            tracing::warn!("the server does not answer tools/list, so its tools are known only by their calls");
            *has_timed_out = true;
        }
        self.catalogue().meet(&call.record);
    }

    async fn list(&self, transport: &impl Transport, meta: &Value) -> Option<()> {
        let mut params = json!({});
        for _ in 0..MAX_PAGES {
            let response = transport.request(&Outgoing::own(message::LIST, params, None, meta)).await.ok()?;
            params = json!({ "cursor": self.learn(&response)? });
        }
        None
    }

    /// Returns the cursor of the next page, if there is one.
    fn learn(&self, response: &[u8]) -> Option<String> {
        let Reply::Result(result) = Reply::read(response) else { return None };
        let added = self.catalogue().add_listed(result["tools"].as_array()?);
        lock(&self.header_params)
            .extend(added.into_iter().map(|(name, tool)| (name.into(), HeaderParams::of(&tool["inputSchema"]))));
        result["nextCursor"].as_str().map(str::to_owned)
    }

    pub fn headers(&self, call: &Call) -> Vec<(String, String)> {
        let (tool, arguments) = (&*call.record.tool, &call.record.args.value);
        lock(&self.header_params).get(tool).unwrap_or(&HeaderParams::default()).headers(tool, arguments)
    }

    /// Makes a read for `call`. `None` if the server would need more from the client to run it.
    pub async fn read(
        &self,
        transport: &impl Transport,
        call: &Call,
        read: &ReadRequest,
        limit: Duration,
    ) -> Result<Option<Call>, TransportError> {
        let mut probe = call.probe(read);
        let name = json!({ "name": read.tool });
        let mut request = Outgoing::own(message::CALL, name, read.arguments.as_deref(), &call.meta);
        request.headers.extend(self.headers(&probe));
        let sent = call::now();
        let response = timeout(limit, transport.request(&request)).await.inspect_err(|_| transport.cancel(&request.id));
        match Reply::read(&response.map_err(|_| TransportError::TimedOut(limit))??) {
            Reply::Unfinished => return Ok(None),
            reply => probe.finish(sent, reply),
        }
        self.catalogue().meet(&probe.record);
        Ok(Some(probe))
    }
}
