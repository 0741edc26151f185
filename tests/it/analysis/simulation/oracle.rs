//! Knows what really happened inside every call, and tries every serial order.

use std::collections::BTreeSet;

use super::world::{Record, Run, Task};

/// The resources that at some moment held what no serial run of the work done so far would give.
pub(super) fn harmed(run: &Run) -> BTreeSet<String> {
    let mut harmed = BTreeSet::new();
    for (moment, (agent, record)) in run.commits.iter().enumerate() {
        let key = run.jobs[*agent].key;
        let so_far = run.commits[..=moment].iter().map(|(agent, _)| *agent);
        let agents: BTreeSet<usize> = so_far.filter(|agent| run.jobs[*agent].key == key).collect();
        let number_of =
            |is_wanted: fn(Task) -> bool| agents.iter().filter(|agent| is_wanted(run.jobs[**agent].task)).count();
        let checks = [
            ("count", can_reach(run, record.count, Record::new().count, &agents)),
            ("text", record.lines.len() == number_of(|task| matches!(task, Task::Edit))),
            ("charges", record.charges.len() == number_of(|task| matches!(task, Task::Charge { .. }))),
        ];
        harmed.extend(checks.iter().filter(|(_, is_right)| !is_right).map(|(sort, _)| format!("{sort}/{key}")));
    }
    harmed
}

/// Whether `agents`, one at a time, can take `count` to `target`, each reading what it really read. One whose write
/// ended before another's began goes first.
fn can_reach(run: &Run, target: i64, count: i64, agents: &BTreeSet<usize>) -> bool {
    let may_go_first = |agent: &&usize| agents.iter().all(|other| run.writes[*other].end >= run.writes[**agent].start);
    let starting_with = |agent: &usize| {
        if run.counts_read[*agent].is_some_and(|read| read != count) {
            return false;
        }
        let count = match run.jobs[*agent].task {
            Task::Sell(by) | Task::SellWithVersion(by) | Task::Adjust(by) | Task::Increment(by) => count + by,
            Task::Reset(count) => count,
            Task::Edit | Task::Charge { .. } => count,
        };
        can_reach(run, target, count, &(agents - &BTreeSet::from([*agent])))
    };
    if agents.is_empty() { count == target } else { agents.iter().filter(may_go_first).any(starting_with) }
}
