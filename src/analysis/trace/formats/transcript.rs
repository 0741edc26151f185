//! Chat transcripts: OpenAI's messages and response items, and Anthropic's messages.
//!
//! A conversation is a list of them, an object that holds such a list, or a file with one on each line.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::format::{Format, Read, read_each};
use super::record::Record;
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::span::{Execution, Logged, Role, Span, plan};
use crate::analysis::trace::{Name, Origin, ParsedPayload, Payload, Time};

const LISTS: [&str; 7] = ["messages", "traj", "trajectory", "conversation", "history", "input", "output"];
const SESSION: [&str; 4] = ["session_id", "sessionId", "conversation_id", "thread_id"];
const CALLS: [&str; 5] = ["tool_use", "function_call", "custom_tool_call", "mcp_call", "mcp_tool_use"];
const RESULTS: [&str; 4] = ["tool_result", "function_call_output", "custom_tool_call_output", "mcp_tool_result"];

pub(super) const MESSAGES: Format = Format { recognises: is_message, read: Read::Together(read_messages) };
pub(super) const CONVERSATIONS: Format =
    Format { recognises: is_conversation, read: Read::Together(read_conversations) };

fn is_conversation(record: &Record) -> bool {
    record.raw("messages").is_some_and(|list| list.get() == "[]") || messages(record).iter().any(is_message)
}

fn is_message(record: &Record) -> bool {
    let is_item = |kind: Cow<str>| {
        matches!(&*kind, "reasoning" | "item_reference" | "tool_use" | "tool_result")
            || kind.ends_with("_call")
            || kind.ends_with("_call_output")
    };
    let message = unwrap(record);
    message.has("role") || message.text("type").is_some_and(is_item) || is_note(record)
}

/// What a coding agent's log holds between its messages.
fn is_note(record: &Record) -> bool {
    record.has("type")
        && (record.has(["sessionId", "leafUuid", "messageId"]) || record.has("payload") && record.has("timestamp"))
}

/// A log wraps each message in a line that says when and where; a chat completion wraps it in a choice.
fn unwrap<'r, 'a>(record: &'r Record<'a>) -> Cow<'r, Record<'a>> {
    record.record(["message", "payload"]).map_or(Cow::Borrowed(record), Cow::Owned)
}

/// The messages of a conversation, or of a request and its response.
fn messages<'a>(conversation: &Record<'a>) -> Vec<Record<'a>> {
    let parts = ["request", "response"].map(|key| conversation.record(key));
    let mut messages = Vec::new();
    for part in std::iter::once(conversation).chain(parts.iter().flatten()) {
        if part.has("role") {
            messages.push(part.clone());
        }
        // `output` continues `input`. The other lists are alternatives.
        let lists = LISTS.map(|key| part.records(key).collect::<Vec<_>>());
        let [whole @ .., input, output] = lists;
        let whole = whole.into_iter().find(|list| list.iter().any(is_message));
        messages.extend(whole.unwrap_or_else(|| input.into_iter().chain(output).collect()));
        messages.extend(part.records("choices").next());
    }
    messages
}

fn read_messages(lines: Vec<Record>, collector: &mut Collector) {
    let mut sessions = BTreeMap::<(Option<Name>, Option<Name>), Vec<Record>>::new();
    for line in lines {
        let line = sub_agents_line(&line).unwrap_or(line);
        sessions.entry((line.name(SESSION), line.name("agentId"))).or_default().push(line);
    }
    for ((session, agent), lines) in sessions {
        read(&Record::default(), session, agent, lines, collector);
    }
}

/// Claude Code keeps a sub-agent's lines inside its parent's reports of progress.
fn sub_agents_line<'a>(report: &Record<'a>) -> Option<Record<'a>> {
    let progress =
        report.record("data").filter(|data| data.text("type").is_some_and(|kind| kind == "agent_progress"))?;
    let mut line = progress.record("message")?;
    line.fields.extend(progress.raw("agentId").map(|agent| ("agentId".into(), agent)));
    // Of two fields with one name the first is read.
    line.fields.extend(report.fields.iter().cloned());
    Some(line)
}

fn read_conversations(conversations: Vec<Record>, collector: &mut Collector) {
    for conversation in conversations {
        read(&conversation, conversation.name(SESSION), None, messages(&conversation), collector);
    }
}

fn read(holder: &Record, session: Option<Name>, agent: Option<Name>, messages: Vec<Record>, collector: &mut Collector) {
    let session = session.unwrap_or_else(|| name_by_content(holder, &messages).into());
    if let Some(tools) = holder.raw(["tools", "functions"]).or_else(|| holder.record("request")?.raw("tools")) {
        collector.define_all(tools);
    }
    let mut conversation = Conversation { session, agent, ..Conversation::default() };
    read_each(messages, collector, |message, _| conversation.read_message(message));
    collector.recording.spans.extend(conversation.into_calls());
}

/// A name that is the same wherever the conversation stands, and that only a copy of it shares.
fn name_by_content(holder: &Record, messages: &[Record]) -> String {
    let mut digest = Sha256::new();
    // Two trials may go alike, word for word, and differ only in a number beside their messages.
    let labels = holder.fields.iter().filter(|(_, value)| !value.get().starts_with(['[', '{']));
    for (_, value) in labels.chain(messages.iter().flat_map(|message| &message.fields)) {
        // Layout aside, so that a file and its indented copy agree.
        value.get().split_ascii_whitespace().for_each(|word| digest.update(word));
    }
    let label = holder.text(["id", "task_id"]).map_or(String::new(), |id| format!("{id}-"));
    format!("chat-{label}{}", hex::encode(&digest.finalize()[..4]))
}

#[derive(Default)]
struct Conversation {
    session: Name,
    agent: Option<Name>,
    calls: Vec<Span>,
    /// The calls that have no result yet, by their id, or by their tool if they have none.
    waiting: HashMap<Name, VecDeque<usize>>,
    /// The latest request under each id.
    requests: HashMap<Name, Asked>,
    /// The line of each call that repeats an answered one. Ids are reused, so it is a new call if it gets a result.
    repeats: HashMap<usize, usize>,
    turn: usize,
    turns_begun: usize,
    /// How many lines have been read, and which was the last that the model did not write.
    line: usize,
    latest_reply: usize,
    cwd: Option<Name>,
    /// The model's output that is being heard, which may go on over several items. It holds that output's id.
    speaking: Option<Option<Name>>,
    latest_result: Option<Time>,
    /// The latest result of a call beside which no other could run.
    latest_lone_result: Option<Time>,
    /// The last thing that the model said.
    plan: Option<Name>,
}

/// Where a request was logged.
#[derive(Clone, Copy)]
struct Asked {
    /// Its place among the calls.
    call: usize,
    line: usize,
    turn: usize,
    time: Option<Time>,
}

impl Conversation {
    fn read_message(&mut self, line: &Record) -> Result<(), String> {
        let message = unwrap(line);
        let time = line.time("timestamp")?;
        self.line += 1;
        // Codex gives the folder once for the session, and again when it changes.
        self.cwd = line.name("cwd").or_else(|| message.name("cwd")).or(self.cwd.take());
        let role = message.text("role");
        match role.as_deref() {
            Some("tool" | "function") => return self.answer(&message, line, time),
            // A log may split one output over several lines, with results between them.
            Some("assistant") if message.name("id").is_some_and(|id| self.speaking == Some(Some(id))) => {}
            Some("assistant")
                if message.text("type").is_some_and(|kind| kind == "message") && self.speaking == Some(None) => {}
            Some("assistant") => self.begin_turn(message.name("id").filter(|_| line.has("message"))),
            Some(_) => self.end_turn(),
            None => {}
        }
        if role.as_deref() == Some("assistant") || message.text("type").is_some_and(|kind| kind == "reasoning") {
            let blocks = message.records(["content", "summary"]).filter_map(|block| block.text(["text", "thinking"]));
            let own = ["reasoning_content", "content"].into_iter().filter_map(|key| message.text(key));
            self.plan = plan(own.chain(blocks)).or(self.plan.take());
        }
        for call in message.records("tool_calls").chain(message.record("function_call")) {
            self.call(&call, line, time)?;
        }
        for block in std::iter::once(message.clone().into_owned()).chain(message.records("content")) {
            match block.text("type") {
                Some(kind) if CALLS.contains(&&*kind) => self.call(&block, line, time)?,
                Some(kind) if RESULTS.contains(&&*kind) => self.answer(&block, line, time)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn begin_turn(&mut self, output: Option<Name>) {
        self.turns_begun += 1;
        self.turn = self.turns_begun;
        self.speaking = Some(output);
    }

    fn end_turn(&mut self) {
        self.latest_reply = self.line;
        self.speaking.take_if(|output| output.is_none());
    }

    /// An earlier line's request with the same id, tool and arguments.
    fn original(&self, id: &Name, tool: &Name, args: &Payload) -> Option<Asked> {
        let asked = *self.requests.get(id).filter(|asked| asked.line != self.line)?;
        let first = self.calls[asked.call].execution()?;
        (first.tool == *tool && first.args == *args).then_some(asked)
    }

    /// Drops the repeats that the conversation passed over with no result of their own.
    fn into_calls(mut self) -> impl Iterator<Item = Span> {
        self.repeats.retain(|_, line| *line < self.latest_reply);
        let is_echo = move |place, span: &Span| {
            self.repeats.contains_key(&place) && span.execution().is_some_and(|call| call.never_ended)
        };
        self.calls.into_iter().enumerate().filter_map(move |(place, span)| (!is_echo(place, &span)).then_some(span))
    }

    /// The folder that a call names, which may be relative to the session's.
    fn folder(&self, args: &Value) -> Option<Name> {
        let Some(own) = args["workdir"].as_str().filter(|own| !matches!(*own, "" | ".")) else {
            return self.cwd.clone();
        };
        let is_absolute = own.starts_with(['/', '\\', '~']) || own.contains(':');
        Some(self.cwd.as_ref().filter(|_| !is_absolute).map_or_else(|| own.into(), |cwd| format!("{cwd}/{own}").into()))
    }

    fn call(&mut self, call: &Record, line: &Record, time: Option<Time>) -> Result<(), String> {
        if self.speaking.is_none() {
            self.begin_turn(None);
        }
        let function = call.record(["function", "custom"]);
        let function = function.as_ref().unwrap_or(call);
        let (id, tool) = (call.name(["call_id", "id"]), function.required("name")?);
        let args = ParsedPayload::arguments(function.value(["arguments", "input", "args"])?);
        let cwd = self.folder(&args.value);
        let args = Payload::from(args);
        if let Some(original) = id.as_ref().and_then(|id| self.original(id, &tool, &args)) {
            if original.line > self.latest_reply || time.is_some() && time == original.time {
                // What is asked for beside the repeat was asked for beside the original.
                self.turn = original.turn;
                return Ok(());
            }
            self.repeats.insert(self.calls.len(), self.line);
        }
        let asked = Asked { call: self.calls.len(), line: self.line, turn: self.turn, time };
        self.requests.extend(id.clone().map(|id| (id, asked)));
        let logged = Logged {
            turn: Some(self.turn.to_string().into()),
            place: Some(self.calls.len() as u32),
            ..Logged::default()
        };
        let execution = Execution {
            args,
            call_id: id.clone(),
            plan: self.plan.clone(),
            tool: tool.clone(),
            never_ended: true,
            logged: Some(logged),
            ..Execution::default()
        };
        // An id that is used again belongs to its latest turn.
        let waiting = self.waiting.entry(id.clone().unwrap_or(tool)).or_default();
        let turn_of = |span: &Span| span.execution()?.logged.as_ref()?.turn.clone();
        if waiting.front().is_some_and(|&first| turn_of(&self.calls[first]).as_deref() != Some(&self.turn.to_string()))
        {
            waiting.clear();
        }
        waiting.push_back(self.calls.len());
        self.calls.push(Span {
            trace_id: self.session.clone(),
            id,
            parent: line.name(["parentToolUseID", "parent_tool_use_id"]),
            start: time,
            end: None,
            session: Some(self.session.clone()),
            user: None,
            agent: self.agent.clone(),
            origin: Arc::new(Origin { cwd, ..Origin::default() }),
            role: Role::Tool(Box::new(execution)),
        });
        // A call that the provider ran holds its own result.
        if call.has(["output", "error"]) { self.answer(call, line, time) } else { Ok(()) }
    }

    fn answer(&mut self, answer: &Record, line: &Record, time: Option<Time>) -> Result<(), String> {
        self.end_turn();
        let keys =
            ["tool_call_id", "tool_use_id", "call_id", "id", "name"].into_iter().filter_map(|key| answer.name(key));
        let Some(place) = keys.into_iter().find_map(|key| self.waiting.get_mut(&key)?.pop_front()) else {
            return Ok(());
        };
        let Span { role: Role::Tool(execution), start, end, .. } = &mut self.calls[place] else { return Ok(()) };
        let mut content = text_of_blocks(answer.value(["content", "output"])?);
        // iFlow keeps Gemini's envelope.
        if let Some(response) = content.pointer_mut("/responseParts/functionResponse/response") {
            content = response.get_mut("output").map(Value::take).unwrap_or_else(|| response.take());
        }
        let failed = answer.is_true("is_error") || answer.text("status").is_some_and(|status| status == "error");
        execution.error = answer
            .text("error")
            .map(Name::from)
            .or_else(|| failed.then(|| content.as_str().unwrap_or_default().into()));
        execution.result = Payload::new(content);
        execution.never_ended = false;
        // A transcript does not show calls running at once, so each is taken to start when the one before has ended.
        // Codex, whose lines have a payload, does start a turn's calls together, all but its patches.
        let runs_alone = !line.has("payload") || execution.tool == "apply_patch";
        let free_from = if runs_alone { self.latest_result } else { self.latest_lone_result };
        *start = start.map(|asked| asked.max(free_from.unwrap_or(asked)));
        *end = start.map(|start| time.unwrap_or(start).max(start));
        self.latest_result = self.latest_result.max(*end);
        if runs_alone {
            self.latest_lone_result = self.latest_result;
        }
        Ok(())
    }
}

/// A result that is only blocks of text, as that text.
fn text_of_blocks(content: Value) -> Value {
    let texts: Option<Vec<&str>> = content
        .as_array()
        .filter(|blocks| !blocks.is_empty())
        .and_then(|blocks| blocks.iter().map(|block| block.get("type").and(block["text"].as_str())).collect());
    texts.map(|texts| texts.join("\n")).map_or(content, Value::from)
}
