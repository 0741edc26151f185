//! A span as the built-in trace store keeps it: a tool call, the calls that a model asked for, or a mere link in the tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::span::{Role, Span};
use super::{InputProblem, Name, Origin, Payload, Recording, Time, ToolCall, ToolDefinition};

/// No model answers faster.
const SHORTEST_TURN_NANOS: i64 = 200_000_000;

#[derive(Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct StoredSpan(Span);

/// What replaces each part of a span that an agent or its user could have written.
pub(crate) trait Rewrite {
    /// The name of a service, a version, an environment or a tool, by which a configuration knows it.
    fn label(&self, label: &str) -> Name;
    /// The name of a session or a host, which must come out the same in every span.
    fn name(&self, name: &str) -> Name;
    fn text(&self, text: &str) -> Name;
    fn payload(&self, payload: &Payload) -> Payload;
}

impl StoredSpan {
    pub(crate) fn trace_id(&self) -> &Name {
        &self.0.trace_id
    }

    pub(crate) fn id(&self) -> &str {
        self.0.id.as_deref().unwrap_or_default()
    }

    pub(crate) fn start(&self) -> Option<Time> {
        self.0.start
    }

    pub(crate) fn session(&self) -> Option<&str> {
        self.0.session.as_deref()
    }

    pub(crate) fn service(&self) -> Option<&str> {
        self.0.origin.service.as_deref()
    }

    /// Set if it is a tool's span.
    pub(crate) fn arguments(&self) -> Option<&Payload> {
        self.0.execution().map(|execution| &execution.args)
    }

    /// The length of all its names together. Many spans may share them in a request, and each has a copy in the store.
    pub(crate) fn name_bytes(&self) -> usize {
        let Span { parent, session, user, agent, origin, .. } = &self.0;
        let Origin { service, version, environment, host, cwd, .. } = &**origin;
        let names = [parent, session, user, agent, service, version, environment, host, cwd].into_iter().flatten();
        names.chain(self.tool()).map(|name| name.len()).sum()
    }

    /// The call that it records, or those that it asks for, as far as this span alone tells of them.
    pub(crate) fn calls(&self) -> Vec<ToolCall> {
        let call = |place: usize, tool: &Name, args: Payload| ToolCall {
            id: format!("{}/{place}", self.id()).into(),
            trace_id: self.0.trace_id.clone(),
            tool: tool.clone(),
            args,
            ..ToolCall::default()
        };
        match &self.0.role {
            Role::Tool(own) => {
                let (result, attributes) = (own.result.clone(), own.attributes.clone());
                vec![ToolCall { result, attributes, ..call(0, &own.tool, own.args.clone()) }]
            }
            Role::Model(answer) => {
                answer.requests.iter().enumerate().map(|(place, it)| call(place, &it.tool, it.args.clone())).collect()
            }
            Role::Client(request) => vec![call(0, &"sql".into(), Payload::of(&json!({ "query": request })))],
            Role::Agent | Role::Other => Vec::new(),
        }
    }

    pub(crate) fn rewrite(&mut self, with: &impl Rewrite) {
        let (rename, relabel) = (|name: &mut Name| *name = with.name(name), |name: &mut Name| *name = with.label(name));
        let Span { session, user, agent, origin, role, .. } = &mut self.0;
        let Origin { service, version, environment, host, cwd, .. } = Arc::make_mut(origin);
        [service, version, environment].into_iter().flatten().for_each(relabel);
        [session, user, agent, host, cwd].into_iter().flatten().for_each(rename);
        match role {
            Role::Tool(call) => {
                relabel(&mut call.tool);
                call.call_id.iter_mut().for_each(rename);
                call.error = call.error.as_deref().map(|error| with.text(error));
                for payload in [&mut call.args, &mut call.result].into_iter().chain(call.attributes.as_deref_mut()) {
                    *payload = with.payload(payload);
                }
            }
            Role::Model(answer) => {
                for request in &mut answer.requests {
                    relabel(&mut request.tool);
                    request.id.iter_mut().for_each(rename);
                    request.args = with.payload(&request.args);
                }
            }
            Role::Client(request) => *request = with.text(request),
            Role::Agent | Role::Other => {}
        }
    }

    /// Set if it is a tool's span.
    pub(crate) fn tool(&self) -> Option<&Name> {
        self.0.execution().map(|execution| &execution.tool)
    }
}

impl Recording {
    /// Its spans, its tools' definitions, and what could not be read.
    pub(crate) fn into_stored(self) -> (Vec<StoredSpan>, BTreeMap<Name, ToolDefinition>, Vec<InputProblem>) {
        (self.spans.into_iter().map(StoredSpan).collect(), self.definitions, self.problems)
    }

    /// These spans, with those of the `definitions` that they use.
    pub(crate) fn from_stored(spans: Vec<StoredSpan>, definitions: &BTreeMap<Name, ToolDefinition>) -> Self {
        let tools: HashSet<&Name> = spans.iter().filter_map(StoredSpan::tool).collect();
        let used = tools.into_iter().filter_map(|tool| Some((tool.clone(), definitions.get(tool)?.clone()))).collect();
        Self { spans: spans.into_iter().map(|stored| stored.0).collect(), definitions: used, ..Self::default() }
    }

    pub(crate) fn call_span_ids(&self) -> impl Iterator<Item = &str> {
        self.spans.iter().filter(|span| span.execution().is_some()).filter_map(|span| span.id.as_deref())
    }

    /// The services that made its tool calls.
    pub(crate) fn callers(&self) -> impl Iterator<Item = Option<&str>> {
        self.spans.iter().filter(|span| span.execution().is_some()).map(|span| span.origin.service.as_deref())
    }

    /// Whether nothing shows a span of this one trace to be missing: it has every parent, every call that was asked for,
    /// and no room for another turn.
    pub(crate) fn is_complete(&self) -> bool {
        let ids: HashSet<&Name> = self.spans.iter().filter_map(|span| span.id.as_ref()).collect();
        let requests = self.spans.iter().flat_map(|span| match &span.role {
            Role::Model(answer) => answer.requests.as_slice(),
            _ => &[],
        });
        let requested: HashSet<&Name> = requests.filter_map(|request| request.id.as_ref()).collect();
        let parents: HashSet<&Name> = self.spans.iter().filter_map(|span| span.parent.as_ref()).collect();
        parents.is_subset(&ids) && requested.len() <= self.arguments().count() && !self.has_room_for_a_turn(&parents)
    }

    /// A turn that is missing whole leaves no loose end, only time in which nothing seems to run. Where the model's time
    /// is not traced that means nothing.
    fn has_room_for_a_turn(&self, parents: &HashSet<&Name>) -> bool {
        let during = |span: &Span| Some((span.start?.0, span.end?.0));
        let answers = self.spans.iter().filter(|span| matches!(span.role, Role::Model(_))).filter_map(during);
        let Some(quickest) = answers.map(|(start, end)| end.saturating_sub(start)).min() else { return false };
        let is_work = |span: &&Span| {
            matches!(span.role, Role::Model(_) | Role::Tool(_))
                || span.id.as_ref().is_none_or(|id| !parents.contains(id))
        };
        let mut work = Vec::from_iter(self.spans.iter().filter(is_work).filter_map(during));
        let all = || self.spans.iter().filter_map(during);
        work.extend(all().map(|(_, end)| (end, end)).max());
        work.sort_unstable();
        let mut busy_until = all().map(|(start, _)| start).min().unwrap_or_default();
        work.into_iter().any(|(start, end)| {
            let idle = start.saturating_sub(busy_until);
            busy_until = busy_until.max(end);
            idle > (quickest / 2).max(SHORTEST_TURN_NANOS)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' databases hold these, so they must stay readable as they are.
    const RELEASED: [&str; 5] = [
        r#""Other""#,
        r#""Agent""#,
        r#"{"Client":"SELECT 1"}"#,
        r#"{"Model":{"requests":[{"id":"c","tool":"get","args":{"json":"{\"k\":1}","original":null,"cut":false}}],"cut":false}}"#,
        r#"{"Tool":{"tool":"get","call_id":"c","args":{"json":"{\"k\":1}","original":"{\n\"k\":1}","cut":false},"result":{"json":null,"original":null,"cut":true},"error":"no","never_ended":false,"attributes":null}}"#,
    ];

    #[test]
    fn a_stored_span_keeps_its_form() {
        for role in RELEASED {
            let text = format!(
                r#"{{"trace_id":"t","id":"s","parent":"p","start":1,"end":2,"session":"a","user":"u","agent":"g","origin":{{"service":"shop","version":"1","host":"h","cwd":"/","environment":"prod","project_id":null}},"role":{role}}}"#
            );
            assert_eq!(serde_json::to_string(&serde_json::from_str::<StoredSpan>(&text).unwrap()).unwrap(), text);
        }
    }
}
