//! Has a model suggest a manifest's entries for tools that are not understood, from a few of their calls.

use serde::Deserialize;
use serde_json::{Value, json};

use super::evidence::{TokenBudget, short};
use super::prompt::Purpose;
use super::run::{ModelRun, Task};
use super::schema::{self, Faults, none_of};
use super::{Attempt, ModelClient};
use crate::analysis::meaning::{Suggestion, result_of};
use crate::analysis::trace::{History, ToolCall};

const CALLS_OF_EACH_TOOL: usize = 3;

struct Description<'a> {
    tools: &'a [&'a str],
    history: &'a History,
}

#[derive(Deserialize)]
struct Answer {
    tools: Vec<Suggestion>,
}

impl ModelClient {
    /// For as many of `tools` as fit in one prompt; `None` if there was no usable answer. `history` must be redacted.
    pub(crate) async fn describe_tools(
        &self,
        tools: &[&str],
        history: &History,
    ) -> (Option<Vec<Suggestion>>, Vec<Attempt>) {
        let mut run = ModelRun::new(self, 0);
        (run.answer(&Description { tools, history }).await.ok(), run.attempts)
    }
}

impl Task for Description<'_> {
    const PURPOSE: Purpose = Purpose::Tools;
    const ATTEMPTS: usize = 2;
    const DEADLINE_PER_ATTEMPT: bool = true;
    const DEADLINES: u32 = super::detect::DEADLINES;
    /// How many of the tools.
    type Shown = usize;
    type Answer = Vec<Suggestion>;

    fn select(&self, tokens: u32, _instructions: &str) -> Option<(Value, usize)> {
        let mut budget = TokenBudget(tokens);
        let mut document = budget.admit(json!({ "tools": [] }))?;
        let sample =
            |call: &ToolCall| json!({ "args": short(call.args.json()), "result": short(&result_of(call).to_string()) });
        let with_calls = |tool: &&str| {
            let calls = self.history.calls.iter().filter(|call| *call.tool == **tool && call.error.is_none());
            budget.admit(json!({ "tool": tool, "calls": Vec::from_iter(calls.take(CALLS_OF_EACH_TOOL).map(sample)) }))
        };
        let tools: Vec<Value> = self.tools.iter().map_while(with_calls).collect();
        let count = tools.len();
        document["tools"] = tools.into();
        (count > 0).then_some((document, count))
    }

    fn check(&self, text: &str, &count: &usize) -> Result<Vec<Suggestion>, Faults> {
        let Answer { tools } = schema::TOOLS.read(text)?;
        none_of(tools.iter().filter_map(|entry| match &entry.tool {
            tool if !self.tools[..count].contains(&tool.as_str()) => Some(format!("There is no tool {tool:?}")),
            tool if !entry.is_valid() => Some(format!("The entry for {tool:?} is not valid; see the examples")),
            _ => None,
        }))?;
        Ok(tools)
    }
}
