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
use super::tasks::{self, Owner};
use super::transport::{Delivery, Transport, TransportError};
use crate::analysis::meaning::{Access, Catalogue, Failure, Manifest, Outcome};
use crate::analysis::trace::ToolCall;

const MAX_PAGES: usize = 100;
const LONGEST_LISTING: Duration = Duration::from_secs(10);
/// A longer result is a thing that was read, and no report that the thing is missing.
const MAX_REPORT_BYTES: usize = 200;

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

    /// What a call did or, if it has no result yet, what it will do if it succeeds.
    pub fn accesses<'c>(&self, call: &'c ToolCall) -> Vec<Access<'c>> {
        let mut accesses = self.catalogue().accesses(call);
        for read in accesses.iter_mut().filter(|access| only_looks_failed(access)) {
            (read.outcome, read.value) = (Outcome::Ok, None);
        }
        accesses
    }

    /// Relays the client's `tools/list`, and learns from the response.
    pub async fn relay_list(&self, transport: &impl Transport, request: &Outgoing, limit: Option<Duration>) {
        let limit = limit.unwrap_or(Duration::MAX);
        let response = timeout(limit, transport.forward(request)).await.inspect_err(|_| transport.cancel(&request.id));
        let delivery = match response.unwrap_or(Err(TransportError::TimedOut(limit))) {
            Ok(response) => {
                self.learn(&response);
                Delivery::Relay(response)
            }
            Err(error) => Delivery::Answer(message::protocol_error(Some(&request.id), &error.to_string())),
        };
        transport.deliver(delivery).await;
    }

    /// Lists the tools if the client calls one that it has not listed through the gate.
    pub async fn ensure_listed(&self, transport: &impl Transport, call: &Call, limit: Duration) {
        let is_known = || self.catalogue().knows(&call.record.tool);
        if is_known() {
            return;
        }
        let mut has_timed_out = self.has_timed_out.lock().await;
        if !*has_timed_out
            && !is_known()
            && timeout(limit.min(LONGEST_LISTING), self.list(transport, &call.meta)).await.is_err()
        {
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
        let (tool, arguments) = (&*call.record.tool, call.record.args.value());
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
        let mut params = json!({ "name": read.tool });
        if let Some(task) = &read.task {
            params["task"] = task.clone();
        }
        let mut request = Outgoing::own(message::CALL, params, read.arguments.as_deref(), &call.meta);
        request.headers.extend(self.headers(&probe));
        let sent = call::now();
        let reply = async {
            match Reply::read(&transport.request(&request).await?) {
                Reply::Task(task_id) => tasks::follow(transport, &task_id, &call.meta, Owner::Gate).await,
                reply => Ok(reply),
            }
        };
        let reply = timeout(limit, reply).await.inspect_err(|_| transport.cancel(&request.id));
        match reply.map_err(|_| TransportError::TimedOut(limit))?? {
            Reply::NeedsInput | Reply::Task(_) => return Ok(None),
            reply => probe.finish(sent, reply),
        }
        self.catalogue().meet(&probe.record);
        Ok(Some(probe))
    }
}

/// MCP marks a failed call with `isError`. Without that, words of failure in a read's result are what was read:
/// a file that starts "Error codes", or a job whose status is "error".
fn only_looks_failed(read: &Access) -> bool {
    if !read.is_observation() || read.is_ok() {
        return false;
    }
    let is_marked = read.call.error.is_some() || read.call.result.value()["isError"] == true;
    let is_declared = [&read.rule.failed_when, &read.rule.refused_when, &read.rule.unknown_when]
        .iter()
        .any(|pattern| pattern.is_some());
    if is_marked || is_declared {
        return false;
    }
    // Some servers do report in an unmarked result, most often that nothing was found.
    let result = read.result();
    let is_bare_error = result.as_object().is_some_and(|fields| fields.len() == 1 && fields.contains_key("error"));
    let text = result.as_str().map_or_else(|| result.to_string(), str::to_owned);
    let is_brief = text.len() <= MAX_REPORT_BYTES && !text.contains('\n');
    !(is_bare_error || is_brief && read.outcome == Outcome::Failed(Failure::NotFound))
}
