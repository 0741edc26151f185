//! No traced call changed the resource after a write's basis, but another session's read shows that something did.

use crate::analysis::detect::hit::{Grade, Hit, WitnessStep, Wording};
use crate::analysis::detect::timeline::{NEIGHBOURS, Timeline, TimelineEvent};
use crate::analysis::detect::{Kind, RaceType};
use crate::analysis::meaning::compare::{dropped, is_derived};
use crate::analysis::meaning::{Access, System, is_bookkeeping};
use crate::analysis::trace::Name;

pub(super) fn find<'a>(
    timeline: &'a Timeline<'a>,
    write: &'a TimelineEvent<'a>,
    basis: &'a Access<'a>,
) -> Option<Hit<'a>> {
    let context = timeline.context;
    let read = timeline.read_before(write).filter(|read| read.call.actor != write.call.actor && read.is_ok())?;
    let is_sure = write.is_known_shared()
        && timeline.resource.system == System::Shared
        && !write.rule.is_guess()
        && basis.operation() == read.operation()
        && context.is_before(basis.call, read.call)
        && context.is_before(read.call, write.call);
    if !is_sure
        || !timeline.is_quiet(basis, write)
        || timeline.write_missed_by(read).or(timeline.write_missed_by(basis)).is_some()
    {
        return None;
    }
    let is_lost = |field: Option<&'a str>| {
        let [seen, theirs, written] = [basis, read.access, write.access].map(|access| timeline.value(access, field));
        let (seen, theirs, written) = (seen?, theirs?, written?);
        (!dropped(Some(&seen), &theirs, &written).is_empty() && is_derived(&seen, &written)).then_some(field)
    };
    let field = write
        .access
        .fields
        .each()
        .take(2 * NEIGHBOURS)
        .filter(|field| !field.is_some_and(is_bookkeeping))
        .find_map(is_lost)?;

    // The writer may have made that change itself, through a tool that is not known to touch the resource.
    let mut between =
        context.history.earlier_calls(write.index).take_while(|&call| call > basis.index).take(4 * NEIGHBOURS);
    let only_looked = between.all(|call| context.accesses_of(call).first().is_some_and(Access::is_observation));
    let grade = Grade::proven_if(only_looked && write.is_acknowledged() && (context.is_whole)(&write.call.session));
    let steps = [
        WitnessStep::evidence(basis),
        WitnessStep::evidence(read.access).remark("shows a change"),
        WitnessStep::culprit(write.access),
    ];
    let hit =
        Hit::new((Kind::LostUpdate, RaceType::WriteAfterRead), grade, timeline, steps, move |formatter| Wording {
            observed: format!(
                "{} {}{}. Then {} {}, so something outside these traces had changed it. {} never saw that and {}.",
                formatter.subject(write),
                formatter.did(basis),
                formatter.at(basis),
                formatter.who(read),
                formatter.did(read),
                formatter.subject(write),
                formatter.did(write),
            ),
            expected: format!(
                "The write should have started from the current state of {}, or been refused.",
                formatter.resource
            ),
            impact: "The change that was made outside these traces is gone.".to_owned(),
            fix: format!(
                "Have {} take the version from the read, and refuse the write if it has changed.",
                formatter.tool(write)
            ),
        });
    Some(Hit { field: field.map(Name::from), outdated_write: Some(write), ..hit })
}
