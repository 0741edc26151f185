//! Random agents run against a real store, and a brute-force oracle says whether they did harm.

mod dialects;
mod oracle;
mod world;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use racemark::report::{Evidence, Finding, Severity};

use self::dialects::Dialect;
use self::world::{Job, MANIFEST, Plan, Run, Task};
use super::support::report;

const CASES: u32 = 1000;

fn amount() -> impl Strategy<Value = i64> + Clone {
    // Few and of both signs, so that values coincide and are restored.
    prop::sample::select(vec![-5, -3, -2, 2, 3, 7])
}

fn any_task() -> impl Strategy<Value = Task> {
    prop_oneof![
        3 => amount().prop_map(Task::Sell),
        1 => amount().prop_map(Task::SellWithVersion),
        1 => (98..102_i64).prop_map(Task::Reset),
        1 => amount().prop_map(Task::Adjust),
        1 => amount().prop_map(Task::Increment),
        1 => Just(Task::Edit),
        1 => any::<[bool; 2]>().prop_map(|[first_lands, with_key]| Task::Charge { first_lands, with_key }),
    ]
}

fn plans(task: impl Strategy<Value = Task>, locks: bool) -> impl Strategy<Value = Plan> {
    let jobs = prop::collection::vec((task, 0..2_usize).prop_map(|(task, key)| Job { task, key }), 2..=5);
    (jobs, prop::collection::vec(0..5_usize, 0..60)).prop_map(move |(jobs, schedule)| Plan { jobs, schedule, locks })
}

/// Checks `property` on every plan, and returns how many of them it found to be of interest.
fn check(
    plans: impl Strategy<Value = Plan>,
    property: impl Fn(&Run, &[Finding]) -> Result<bool, TestCaseError>,
) -> u32 {
    check_runs(plans, CASES, |run| property(run, &report(&run.log, MANIFEST).findings))
}

fn check_runs(
    plans: impl Strategy<Value = Plan>,
    cases: u32,
    property: impl Fn(&Run) -> Result<bool, TestCaseError>,
) -> u32 {
    let config =
        ProptestConfig { cases, rng_seed: RngSeed::Fixed(42), failure_persistence: None, ..Default::default() };
    let of_interest = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&plans, |plan| {
        let is_of_interest = property(&plan.run())?;
        of_interest.set(of_interest.get() + u32::from(is_of_interest));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    of_interest.get()
}

#[test]
fn nothing_harmless_is_proven() {
    let with_proof = check(plans(any_task(), false), |run, findings| {
        let proven: Vec<&Finding> = findings.iter().filter(|finding| finding.evidence == Evidence::Proven).collect();
        for finding in &proven {
            prop_assert!(oracle::harmed(run).contains(&finding.affected_resource), "{}\n{}", finding.summary, run.log);
        }
        Ok(!proven.is_empty())
    });
    assert!(with_proof > CASES / 10, "only {with_proof} runs had a proof to check");
}

fn nothing_harmless_is_proven_in(dialect: Dialect) {
    const CASES: u32 = 400;
    let with_proof = check_runs(plans(any_task(), false), CASES, |run| {
        let log = dialects::retell(&run.log, dialect);
        let mut findings = report(&log, "").findings;
        findings.retain(|finding| finding.evidence == Evidence::Proven);
        for finding in &findings {
            let is_about = |harmed: &String| finding.affected_resource.contains(&harmed.replace('/', "-"));
            prop_assert!(oracle::harmed(run).iter().any(is_about), "{}\n{log}", finding.summary);
        }
        Ok(!findings.is_empty())
    });
    assert!(with_proof > CASES / 20, "only {with_proof} runs had a proof to check");
}

#[test]
fn nothing_harmless_is_proven_in_sql() {
    nothing_harmless_is_proven_in(dialects::sql);
}

#[test]
fn nothing_harmless_is_proven_over_http() {
    nothing_harmless_is_proven_in(dialects::http);
}

#[test]
fn nothing_harmless_is_proven_under_opaque_names() {
    nothing_harmless_is_proven_in(dialects::opaque);
}

#[test]
fn every_loss_is_found() {
    let with_harm = check(plans(any_task(), false), |run, findings| {
        let harmed = oracle::harmed(run);
        for resource in &harmed {
            let is_found =
                |finding: &Finding| finding.affected_resource == *resource && finding.severity >= Severity::Medium;
            prop_assert!(findings.iter().any(is_found), "{resource} was harmed:\n{}", run.log);
        }
        Ok(!harmed.is_empty())
    });
    assert!(with_harm > CASES / 10, "only {with_harm} runs did harm");
}

#[test]
fn two_unequal_sales_that_lose_one_are_proven() {
    let sales = |(schedule, first, second): (Vec<usize>, i64, i64)| Plan {
        jobs: [first, second].map(|amount| Job { task: Task::Sell(amount), key: 0 }).into(),
        schedule,
        locks: false,
    };
    let with_harm =
        check((prop::collection::vec(0..2_usize, 0..14), -9..-5_i64, -5..0_i64).prop_map(sales), |run, findings| {
            let did_harm = !oracle::harmed(run).is_empty();
            prop_assert_eq!(
                findings.iter().any(|finding| finding.evidence == Evidence::Proven),
                did_harm,
                "{}",
                run.log
            );
            Ok(did_harm)
        });
    assert!((CASES / 10..CASES).contains(&with_harm), "{with_harm} runs did harm");
}

#[test]
fn synchronised_agents_give_nothing_above_low() {
    let is_safe_alone = |task: &Task| !matches!(task, Task::Charge { with_key: false, .. });
    let locked = plans(any_task().prop_filter("a retry needs its key", is_safe_alone), true);
    let versioned = plans(amount().prop_map(Task::SellWithVersion), false);
    let atomic = plans(amount().prop_map(Task::Increment), false);
    let with_contention = check(prop_oneof![locked, versioned, atomic], |run, findings| {
        prop_assert!(oracle::harmed(run).is_empty(), "the simulator itself lost an update:\n{}", run.log);
        for finding in findings {
            prop_assert_eq!(finding.severity, Severity::Low, "{}\n{}", finding.summary, run.log);
        }
        Ok(!findings.is_empty())
    });
    assert!(with_contention > CASES / 10, "only {with_contention} runs had contention");
}
