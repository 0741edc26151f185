//! What the gate knows of the server's tools, and the requests that it makes by itself: lists and reads.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use foldhash::HashMap;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::call::{self, Call, Repeat};
use super::link::{Ending, Link, Lost};
use super::lock;
use super::message::{self, Outgoing, Reply};
use super::mirror::Mirror;
use crate::manifest::{Catalogue, Manifest};

const MAX_PAGES: usize = 100;
const LONGEST_LISTING: Duration = Duration::from_secs(10);

pub(super) struct Tools {
    catalogue: Mutex<Catalogue>,
    mirrors: Mutex<HashMap<String, Mirror>>,
    /// Whether the server let a listing time out. It is held while listing, so that a burst of calls shares one.
    is_mute: tokio::sync::Mutex<bool>,
}

impl Tools {
    pub fn new(manifest: Arc<Manifest>) -> Self {
        Self { catalogue: Catalogue::new(manifest).into(), mirrors: Mutex::default(), is_mute: false.into() }
    }

    pub fn catalogue(&self) -> MutexGuard<'_, Catalogue> {
        lock(&self.catalogue)
    }

    /// Relays the client's `tools/list`, and learns from the response.
    pub async fn overhear(&self, link: &impl Link, request: &Outgoing) -> Ending {
        match link.forward(request).await {
            Ok(response) => {
                self.learn(&response);
                Ending::Relay(response)
            }
            Err(lost) => Ending::Answer(message::protocol_error(&request.id, &lost.to_string())),
        }
    }

    /// Lists the tools if the client calls one that it has not listed through the gate.
    pub async fn look_up(&self, link: &impl Link, call: &Call) {
        let is_known = || self.catalogue().knows(&call.record.tool);
        if is_known() {
            return;
        }
        let mut is_mute = self.is_mute.lock().await;
        if !*is_mute && !is_known() && timeout(LONGEST_LISTING, self.list(link, &call.meta)).await.is_err() {
            tracing::warn!("the server does not answer tools/list, so its tools are known only by their calls");
            *is_mute = true;
        }
        self.catalogue().meet(&call.record);
    }

    async fn list(&self, link: &impl Link, meta: &Value) -> Option<()> {
        let mut params = json!({});
        for _ in 0..MAX_PAGES {
            let response = link.ask(&Outgoing::own(message::LIST, params, None, meta)).await.ok()?;
            params = json!({ "cursor": self.learn(&response)? });
        }
        None
    }

    /// Returns the cursor of the next page, if there is one.
    fn learn(&self, response: &[u8]) -> Option<String> {
        let Reply::Result(result) = Reply::read(response) else { return None };
        let added = self.catalogue().add_listed(result["tools"].as_array()?);
        lock(&self.mirrors)
            .extend(added.into_iter().map(|(name, tool)| (name.into(), Mirror::of(&tool["inputSchema"]))));
        result["nextCursor"].as_str().map(str::to_owned)
    }

    pub fn headers(&self, call: &Call) -> Vec<(String, String)> {
        let (tool, arguments) = (&*call.record.tool, &call.record.args.value);
        lock(&self.mirrors).get(tool).unwrap_or(&Mirror::default()).headers(tool, arguments)
    }

    /// Makes a read for `call`. `None` if the server would need more from the client to run it.
    pub async fn read(
        &self,
        link: &impl Link,
        call: &Call,
        read: &Repeat,
        limit: Duration,
    ) -> Result<Option<Call>, Lost> {
        let mut errand = call.errand(read);
        let name = json!({ "name": read.tool });
        let mut request = Outgoing::own(message::CALL, name, read.arguments.as_deref(), &call.meta);
        request.headers.extend(self.headers(&errand));
        let sent = call::now();
        let response = timeout(limit, link.ask(&request)).await.inspect_err(|_| link.give_up(&request.id));
        match Reply::read(&response.map_err(|_| Lost::TimedOut(limit))??) {
            Reply::Unfinished => return Ok(None),
            reply => errand.finish(sent, reply),
        }
        self.catalogue().meet(&errand.record);
        Ok(Some(errand))
    }
}
