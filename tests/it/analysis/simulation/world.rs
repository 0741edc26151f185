//! Agents and a store, interleaved one small step at a time. Only what a tracer would see goes into the log.

use std::ops::Range;

use serde_json::{Value, json};

pub(super) const MANIFEST: &str = r#"
    tools.get = { op = "read", resource = "count/{args.key}", value = "result.count", version = "result.version" }
    tools.set = { op = "update", resource = "count/{args.key}", value = "args.count" }
    tools.set_if = { op = "update", resource = "count/{args.key}", value = "args.count", version = "args.version" }
    tools.reset = { op = "update", resource = "count/{args.key}", value = "args.count", blind = true }
    tools.adjust = { op = "update", resource = "count/{args.key}", delta = "args.by" }
    tools.increment = { op = "update", resource = "count/{args.key}", delta = "args.by", atomic = true }
    tools.read = { op = "read", resource = "text/{args.key}", value = "result.text" }
    tools.edit = { op = "update", resource = "text/{args.key}", value = "args.line", patch = true, blind = true }
    tools.charge = { op = "send", resource = "charges/{args.key}", idempotency_key = "args.once" }
    tools.charges = { op = "read", resource = "charges/{args.key}" }
"#;

#[derive(Clone, Copy, Debug)]
pub(super) enum Task {
    /// Reads the count, then writes it back with this added.
    Sell(i64),
    /// The same with the version that it read, again and again until it is accepted.
    SellWithVersion(i64),
    Reset(i64),
    /// A tool that reads and writes back without a lock.
    Adjust(i64),
    Increment(i64),
    /// A tool that adds a line to a text without a lock.
    Edit,
    /// Times out, and tries again.
    Charge {
        first_lands: bool,
        with_key: bool,
    },
}

/// One agent's whole work.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) task: Task,
    pub(super) key: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) jobs: Vec<Job>,
    /// Which of the agents that can move goes next. When it runs out, they take turns to finish.
    pub(super) schedule: Vec<usize>,
    /// An agent holds its key from its first call to its last.
    pub(super) locks: bool,
}

/// What the store holds under one key.
#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    pub(super) count: i64,
    version: u32,
    /// The agents whose lines are in the text, and those who were charged.
    pub(super) lines: Vec<usize>,
    pub(super) charges: Vec<usize>,
}

impl Record {
    pub(super) fn new() -> Self {
        Self { count: 100, ..Self::default() }
    }

    fn set(&mut self, count: i64) {
        (self.count, self.version) = (count, self.version + 1);
    }
}

pub(super) struct Run {
    pub(super) jobs: Vec<Job>,
    pub(super) log: String,
    /// For each agent, the ticks between which its last call, the write, ran.
    pub(super) writes: Vec<Range<u32>>,
    /// For each agent that reads, the count that it read last.
    pub(super) counts_read: Vec<Option<i64>>,
    /// Each time an agent's work reached the store: the agent, and its record just afterwards.
    pub(super) commits: Vec<(usize, Record)>,
}

/// A call takes four steps, so that others can get in before, between and after its load and its store.
#[derive(Clone, Copy, Default, PartialEq)]
enum Step {
    #[default]
    Start,
    Load,
    Store,
    End,
    Done,
}

#[derive(Default)]
struct Agent {
    step: Step,
    calls_made: usize,
    /// What its last read returned.
    known: Option<Record>,
    loaded: Record,
    call: Value,
}

impl Plan {
    pub(super) fn run(&self) -> Run {
        let mut world = World {
            run: Run {
                jobs: self.jobs.clone(),
                log: String::new(),
                counts_read: vec![None; self.jobs.len()],
                writes: vec![0..0; self.jobs.len()],
                commits: Vec::new(),
            },
            store: [Record::new(), Record::new()],
            tick: 0,
        };
        let mut agents: Vec<Agent> = self.jobs.iter().map(|_| Agent::default()).collect();
        let mut holders = [None; 2];
        world.audit();
        for choice in self.schedule.iter().copied().chain(std::iter::repeat(0)) {
            let can_move = |id: &usize| {
                agents[*id].step != Step::Done && holders[self.jobs[*id].key].is_none_or(|holder| holder == *id)
            };
            let ready: Vec<usize> = (0..agents.len()).filter(can_move).collect();
            let Some(&id) = choice.checked_rem(ready.len()).map(|place| &ready[place]) else { break };
            world.advance(id, &mut agents[id]);
            holders[self.jobs[id].key] = (self.locks && agents[id].step != Step::Done).then_some(id);
        }
        world.audit();
        world.run
    }
}

struct World {
    run: Run,
    store: [Record; 2],
    tick: u32,
}

impl World {
    fn now(&mut self) -> f64 {
        self.tick += 1;
        f64::from(self.tick) / 100.0
    }

    fn log(&mut self, mut call: Value) {
        call["end_s"] = self.now().into();
        if call["result"].is_null() && call["error"].is_null() {
            call["result"] = "ok".into();
        }
        self.run.log += &format!("{call}\n");
    }

    /// A bystander reads everything.
    fn audit(&mut self) {
        for (key, record) in self.store.clone().iter().enumerate() {
            let text: String = record.lines.iter().map(|agent| format!("line of {agent};\n")).collect();
            let charges: Value =
                record.charges.iter().map(|agent| json!({"payer": format!("payer {agent}")})).collect();
            for (tool, result) in
                [("get", json!({"count": record.count})), ("read", json!({"text": text})), ("charges", charges)]
            {
                let start = self.now();
                self.log(
                    json!({"session": "auditor", "tool": tool, "args": {"key": key}, "result": result, "start_s": start}),
                );
            }
        }
    }

    fn advance(&mut self, id: usize, agent: &mut Agent) {
        let Job { task, key } = self.run.jobs[id];
        agent.step = match agent.step {
            Step::Start => {
                let (tool, mut args) = request(id, task, agent.known.as_ref());
                args["key"] = key.into();
                agent.call =
                    json!({"session": format!("agent {id}"), "tool": tool, "args": args, "start_s": self.now()});
                Step::Load
            }
            Step::Load => {
                agent.loaded = self.store[key].clone();
                Step::Store
            }
            Step::Store => {
                if execute(id, task, agent, &mut self.store[key]) {
                    self.run.commits.push((id, self.store[key].clone()));
                }
                if let Some(known) = &agent.known {
                    self.run.counts_read[id] = Some(known.count);
                }
                Step::End
            }
            Step::End | Step::Done => {
                let is_finished = agent.call["tool"] != "get" && agent.call["error"].is_null();
                agent.calls_made += 1;
                self.log(agent.call.take());
                if is_finished { Step::Done } else { Step::Start }
            }
        };
        let write = &mut self.run.writes[id];
        *write = if agent.step == Step::Load { self.tick } else { write.start }..self.tick;
    }
}

fn request(id: usize, task: Task, known: Option<&Record>) -> (&'static str, Value) {
    match (task, known) {
        (Task::Sell(_) | Task::SellWithVersion(_), None) => ("get", json!({})),
        (Task::Sell(by), Some(known)) => ("set", json!({"count": known.count + by})),
        (Task::SellWithVersion(by), Some(known)) => {
            ("set_if", json!({"count": known.count + by, "version": known.version}))
        }
        (Task::Reset(count), _) => ("reset", json!({"count": count})),
        (Task::Adjust(by), _) => ("adjust", json!({"by": by})),
        (Task::Increment(by), _) => ("increment", json!({"by": by})),
        (Task::Edit, _) => ("edit", json!({"line": format!("line of {id};")})),
        (Task::Charge { with_key, .. }, _) => {
            ("charge", json!({"payer": format!("payer {id}"), "once": with_key.then_some(id)}))
        }
    }
}

/// Does the call's work on the record, and says whether that changed it.
fn execute(id: usize, task: Task, agent: &mut Agent, record: &mut Record) -> bool {
    match (task, agent.known.take()) {
        (Task::Sell(_) | Task::SellWithVersion(_), None) => {
            agent.call["result"] = json!({"count": agent.loaded.count, "version": agent.loaded.version});
            agent.known = Some(agent.loaded.clone());
            return false;
        }
        (Task::SellWithVersion(_), Some(known)) if known.version != record.version => {
            agent.call["error"] = "version conflict".into();
            return false;
        }
        (Task::Sell(by) | Task::SellWithVersion(by), Some(known)) => record.set(known.count + by),
        (Task::Reset(count), _) => record.set(count),
        (Task::Adjust(by), _) => record.set(agent.loaded.count + by),
        (Task::Increment(by), _) => record.set(record.count + by),
        (Task::Edit, _) => record.lines = [agent.loaded.lines.as_slice(), &[id]].concat(),
        (Task::Charge { first_lands, with_key }, _) => {
            let is_first = agent.calls_made == 0;
            if is_first {
                agent.call["error"] = "timed out".into();
            }
            if is_first && !first_lands || with_key && record.charges.contains(&id) {
                return false;
            }
            record.charges.push(id);
        }
    }
    true
}
