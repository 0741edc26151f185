//! Each service's recent tool calls: whether there are any, and whether they hold enough to find a race.

use super::Check;
use super::check::listed;
use super::sample::Sample;
use super::source::{RECENT_HOURS, SourceProbe};
use crate::analysis::detect::count;
use crate::service::config::Config;

/// How many of a store's names are sampled when the configuration lists no service.
const MAX_DISCOVERED: usize = 10;

const HOW_TO_RECORD: &str = "docs/traces.md shows how for each agent framework.";

pub(super) async fn check(config: &Config, visits: &[SourceProbe]) -> Vec<Check> {
    let mut checks = Vec::new();
    if config.services.is_empty() {
        for probe in visits {
            checks.extend(discover(probe).await);
        }
    }
    for (service, settings) in &config.services {
        let holds_it = |source: &String| settings.source.as_ref().is_none_or(|wanted| wanted == source);
        let visits = Vec::from_iter(visits.iter().filter(|probe| holds_it(&probe.name)));
        let all_answered = visits.len() == config.sources.keys().filter(|source| holds_it(source)).count();
        let names = if settings.names.is_empty() { std::slice::from_ref(service) } else { &settings.names };
        for name in names {
            checks.extend(find(&format!("services.{service:?}"), name, &visits, all_answered).await);
        }
    }
    checks
}

async fn discover(probe: &SourceProbe) -> Vec<Check> {
    let mut checks = Vec::new();
    for name in probe.candidates().into_iter().take(MAX_DISCOVERED) {
        checks.extend(check_service(&probe.subject(), name, probe).await);
    }
    if checks.is_empty() {
        let finding = format!("no tool call was found in the last {RECENT_HOURS} hours");
        let fix = format!("Run an agent that exports its tool calls to this store; {HOW_TO_RECORD}");
        // No agent can send to racemark's own store before the service has started.
        let check = if probe.source.is_built_in {
            Check::warning(probe.subject(), finding)
        } else {
            Check::failed(probe.subject(), finding)
        };
        checks.push(check.fix(fix));
    }
    checks
}

/// One source that has the name is enough, as it is for an investigation.
async fn find(subject: &str, name: &str, visits: &[&SourceProbe], all_answered: bool) -> Vec<Check> {
    let mut checks = Vec::new();
    for probe in visits {
        checks.extend(check_service(subject, name, probe).await);
    }
    if !checks.is_empty() {
        checks
    } else if all_answered && !visits.is_empty() {
        visits.iter().map(|probe| absence(subject, name, probe)).collect()
    } else {
        vec![Check::untried(subject, format!("{name:?} cannot be looked for until its source answers"))]
    }
}

/// Nothing, if the store has no recent tool call under this name.
async fn check_service(subject: &str, name: &str, probe: &SourceProbe) -> Vec<Check> {
    match Sample::take(&probe.source, Some(name), probe.window).await {
        Ok(sample) if sample.calls == 0 => Vec::new(),
        Ok(sample) => judge(subject, name, &sample).into_iter().chain(lack_of_project(subject, name, probe)).collect(),
        Err(failure) => vec![probe.failed(subject.to_owned(), failure)],
    }
}

/// Phoenix then gives the calls that named no project, which may be any agent's.
fn lack_of_project(subject: &str, name: &str, probe: &SourceProbe) -> Option<Check> {
    (probe.source.projects.is_some() && probe.knows(name) == Some(false)).then(|| {
        let finding = format!("{} has no project {name:?}, so all of its default one is read", probe.source.vendor);
        let fix = format!("Have the agent name its project, or set `names` to that project. {}", probe.hint(name));
        Check::warning(subject, finding).fix(fix)
    })
}

fn absence(subject: &str, name: &str, probe: &SourceProbe) -> Check {
    let vendor = probe.source.vendor;
    if probe.knows(name) == Some(true) {
        return Check::failed(
            subject,
            format!("{name:?} is in {vendor}, but with no tool call in {RECENT_HOURS} hours"),
        )
        .fix(format!("If the agent has run, have it record its tool calls as spans; {HOW_TO_RECORD}"));
    }
    let finding = match probe.source.projects {
        Some(_) => format!("{vendor} has no project {name:?}"),
        None => format!("{name:?} matches no traces in {vendor} in the last {RECENT_HOURS} hours"),
    };
    Check::failed(subject, finding)
        .fix(format!("Set `names` to what the agents are called there. {}", probe.hint(name)))
}

fn judge(subject: &str, name: &str, sample: &Sample) -> Vec<Check> {
    let Sample { calls, with_arguments, cut, .. } = *sample;
    let extent = if sample.is_partial { "a sample of " } else { "" };
    let (made, traces) = (count(calls, "tool call"), count(sample.traces, "recent trace"));
    let counts = format!("{name:?}: {made} in {extent}{traces}, {with_arguments} with arguments");

    let mut checks = vec![if with_arguments == 0 {
        Check::failed(subject, counts)
            .fix(format!("Turn on the recording of tool arguments, which say what a call touched; {HOW_TO_RECORD}"))
    } else if with_arguments < calls {
        let tools = listed(sample.tools_without_arguments.iter().map(String::as_str));
        Check::warning(subject, counts)
            .fix(format!("Record the arguments of {tools}, if they take any; {HOW_TO_RECORD}"))
    } else {
        Check::passed(subject, counts)
    }];
    if cut > 0 {
        let fix = "Raise the limit on an attribute's length: OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT in the agent, or \
            distributor.max_attribute_bytes in Tempo.";
        checks.push(Check::warning(subject, format!("{name:?}: {} cut short", count(cut, "call"))).fix(fix));
    }
    if !sample.has_sessions {
        let finding =
            format!("{name:?}: no trace has a session id, so what an agent read in an earlier one is not seen");
        checks.push(Check::warning(subject, finding).fix(format!("Record the conversation's id; {HOW_TO_RECORD}")));
    }
    if !sample.tracing_faults.is_empty() {
        let faults = sample.tracing_faults.join("; ");
        let finding = format!("{name:?}: calls may be put down to the wrong session or turn: {faults}");
        let fix = "Give each conversation its own session id, and pass the agent's trace context to its tools";
        checks.push(Check::warning(subject, finding).fix(format!("{fix}; {HOW_TO_RECORD}")));
    }
    checks
}
