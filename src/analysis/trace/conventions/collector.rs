//! Keeps what matters of each span of a document.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::HashSet;

use super::{CONVENTIONS, Kind, all_keys, answer, execution, first_name, messages, mlflow, numbered, vercel};
use crate::analysis::trace::json::Raw;
use crate::analysis::trace::span::{Attribute, Attributes, RawSpan, Role, Span};
use crate::analysis::trace::{InputProblem, Name, Origin, ProblemKind, Recording};

/// A record of two bytes can be unreadable, and saying so takes a hundred.
const MAX_SKIPPED: usize = 1_000_000;

#[derive(Default)]
pub(in crate::analysis::trace) struct Collector {
    pub(in crate::analysis::trace) recording: Recording,
    /// What could not be read, each with the address of its text. Lines are counted once, at the end.
    pub(in crate::analysis::trace) skipped: Vec<(usize, InputProblem)>,
    /// Every model span repeats the tool definitions, and parsing them once is enough.
    seen_definitions: HashSet<u64>,
    seen_doubts: HashSet<String>,
    names: HashSet<Name>,
    origins: HashSet<Arc<Origin>>,
}

impl Collector {
    pub(in crate::analysis::trace) fn add(&mut self, mut raw: RawSpan) {
        mlflow::unquote(&mut raw.attributes);
        let attributes = &raw.attributes;
        let mut agent = first_name(attributes, |convention| convention.agent);
        let mut end = raw.end;
        let role = match Kind::of(&raw) {
            Some(Kind::Tool) if raw.start.is_none() => {
                return self.skip(format!("tool span {} has no start time", raw.id));
            }
            Some(Kind::Tool) => {
                let mut execution = execution(&raw);
                execution.tool = self.shared(&execution.tool);
                self.learn_own_definition(&execution.tool, attributes);
                if vercel::was_run_by_provider(attributes) {
                    end = end.and(raw.start);
                }
                Role::Tool(Box::new(execution))
            }
            Some(Kind::Model) => {
                let mut answer = answer(attributes);
                answer.requests.shrink_to_fit();
                Role::Model(Box::new(answer))
            }
            Some(Kind::Agent) => {
                agent = agent.or_else(|| Some(agent_in_span_name(&raw.name).into()));
                Role::Agent
            }
            Some(Kind::NotRun) => Role::Other,
            None => client_request(attributes).map_or(Role::Other, Role::Client),
        };
        if matches!(role, Role::Model(_) | Role::Agent) {
            self.learn_offered_definitions(attributes);
        }
        let session = first_name(attributes, |convention| convention.session);
        let user = first_name(attributes, |convention| convention.user).map(|user| self.shared(&user));
        let RawSpan { trace_id, id, parent, start, origin, .. } = raw;
        // A trace's spans mostly come together, and can share its names.
        let previous = self.recording.spans.last();
        let reuse = |name: Name, known: Option<&Name>| known.filter(|known| **known == name).cloned().unwrap_or(name);
        let trace_id = reuse(trace_id, previous.map(|span| &span.trace_id));
        let parent = parent.map(|parent| reuse(parent, previous.and_then(|span| span.parent.as_ref())));
        let session = session.map(|session| reuse(session, previous.and_then(|span| span.session.as_ref())));
        let agent = agent.map(|agent| self.shared(&agent));
        self.recording.spans.push(Span {
            trace_id,
            id: Some(id),
            parent,
            start,
            end,
            session,
            user,
            agent,
            origin,
            role,
        });
    }

    /// Notes something that cannot be read, where `reason` says which.
    pub(in crate::analysis::trace) fn skip(&mut self, reason: String) {
        if self.recording.problems.len() < MAX_SKIPPED {
            self.recording.problems.push(InputProblem::new(ProblemKind::UnreadableRecord, reason));
        }
    }

    /// Notes that a part of the document's text cannot be read.
    pub(in crate::analysis::trace) fn skip_at(&mut self, part: &str, reason: String) {
        if self.skipped.len() < MAX_SKIPPED {
            self.skipped.push((part.as_ptr().addr(), InputProblem::new(ProblemKind::UnreadableRecord, reason)));
        }
    }

    /// Notes a part of the document's text that holds no call.
    pub(in crate::analysis::trace) fn stray_at(&mut self, part: &str, reason: String) {
        self.skipped.push((part.as_ptr().addr(), InputProblem::new(ProblemKind::StrayLine, reason)));
    }

    /// Notes a doubt, which every record of the document may raise again.
    pub(in crate::analysis::trace) fn flag(&mut self, kind: ProblemKind, message: String) {
        if self.seen_doubts.insert(message.clone()) {
            self.recording.problems.push(InputProblem::new(kind, message));
        }
    }

    /// Adds what others collected from later parts of the document.
    pub(in crate::analysis::trace) fn append_all(&mut self, others: Vec<Self>) {
        let total = others.iter().chain([&*self]).map(|each| each.recording.spans.len()).sum::<usize>();
        for other in others {
            // The first may be taken over whole, so room for the rest is made after it.
            self.recording.append(other.recording);
            self.recording.spans.reserve(total - self.recording.spans.len());
            self.skipped.extend(other.skipped);
        }
    }

    /// A name that many calls repeat, held once.
    pub(in crate::analysis::trace) fn shared(&mut self, name: &str) -> Name {
        self.names.get(name).cloned().unwrap_or_else(|| {
            let name = Name::from(name);
            self.names.insert(name.clone());
            name
        })
    }

    pub(in crate::analysis::trace) fn shared_origin(&mut self, origin: Origin) -> Arc<Origin> {
        self.origins.get(&origin).cloned().unwrap_or_else(|| {
            let origin = Arc::new(origin);
            self.origins.insert(origin.clone());
            origin
        })
    }

    pub(in crate::analysis::trace) fn define_all(&mut self, definitions: Raw) {
        self.learn(&Attribute::Undecoded(definitions));
    }

    fn learn_own_definition(&mut self, tool: &Name, attributes: &Attributes) {
        let description = all_keys(|convention| convention.description).find_map(|key| attributes.get(key));
        let schema = attributes.get("tool.parameters");
        if description.is_some() && self.is_new((tool, description, schema)) {
            self.recording.define(tool.clone(), numbered::definition(description, schema));
        }
    }

    fn learn_offered_definitions(&mut self, attributes: &Attributes) {
        for (key, attribute) in &attributes.0 {
            if CONVENTIONS.iter().any(|convention| (convention.defines_tools)(key)) {
                self.learn(attribute);
            }
        }
        for (tool, definition) in numbered::definitions(attributes) {
            self.recording.define(tool, definition);
        }
    }

    fn learn(&mut self, definitions: &Attribute) {
        if self.is_new(definitions) {
            for (tool, definition) in messages::definitions_in(definitions.value()) {
                self.recording.define(tool, definition);
            }
        }
    }

    fn is_new(&mut self, definition: impl Hash) -> bool {
        self.seen_definitions.insert(self.seen_definitions.hasher().hash_one(definition))
    }
}

/// By OpenTelemetry's names for these, new and old.
fn client_request(attributes: &Attributes) -> Option<Name> {
    attributes.name(&["db.query.text", "db.statement"]).or_else(|| {
        let (method, url) =
            attributes.name(&["http.request.method", "http.method"]).zip(attributes.name(&["url.full", "http.url"]))?;
        Some(format!("{method} {url}").into())
    })
}

fn agent_in_span_name(name: &str) -> &str {
    name.strip_prefix("invoke_agent ").or(name.strip_suffix(".agent")).unwrap_or(name)
}
