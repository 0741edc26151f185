use serde_json::{Value, json};

use super::*;
use crate::analysis::trace::Recording;

/// Each call is a session, a tool and its arguments, a second after the last. Nothing is known of any tool.
fn crossings(calls: impl IntoIterator<Item = Value>) -> Vec<(Vec<usize>, Option<String>)> {
    let line = |(mut call, second): (Value, u32)| {
        call["start"] = (1_800_000_000 + second).into();
        format!("{call}\n")
    };
    let lines: String = calls.into_iter().zip(0..).map(line).collect();
    let history = Recording::read(lines.as_bytes()).unwrap().into_history();
    let role = |call: &crate::analysis::trace::ToolCall| CallRole {
        change: Change::Maybe,
        is_in_doubt: call.error.is_some(),
        is_routine: false,
        is_contradicted: false,
        is_local: false,
    };
    let roles: Vec<_> = history.calls.iter().map(role).collect();
    let found = find(&history, &roles, Duration::from_mins(10));
    found.iter().map(|it| (it.core.clone(), it.identifier(&history).map(|id| id.value))).collect()
}

fn call(session: &str, tool: &str, args: Value) -> Value {
    json!({ "session": session, "tool": tool, "args": args })
}

#[test]
fn interleaved_actors_cross_on_the_value_that_they_share_wherever_it_is() {
    for (look, act) in [
        (json!({"ding": "K7"}), json!({"ding": "K7", "n": 3})),
        (json!({"q": "SELECT n FROM t WHERE id = 'K7'"}), json!({"q": "UPDATE t SET n = 3 WHERE id = 'K7'"})),
        (json!({"url": "/t/K7"}), json!({"request": {"path": "/t/K7/n"}})),
    ] {
        let calls = [call("a", "x", look), call("b", "y", act.clone()), call("a", "z", act)];
        assert_eq!(crossings(calls), [(vec![0, 1, 2], Some("K7".into()))]);
    }
}

#[test]
fn actors_who_take_turns_do_not_cross() {
    let visit =
        |session, n| [call(session, "x", json!({"k": "K7", "s": n})), call(session, "y", json!({"k": "K7", "n": n}))];
    assert_eq!(crossings([visit("a", 1), visit("b", 2)].concat()), []);
}

#[test]
fn a_tenant_identifies_nothing() {
    for records in [8, 100] {
        let step = |tool| {
            let args = |record| json!({"tenant": "acme-1", "k": format!("K{record}"), "n": 5});
            (0..records).map(move |record| call(&format!("s{record}"), tool, args(record)))
        };
        assert_eq!(crossings(step("x").chain(step("y"))), []);
    }
}

#[test]
fn a_record_that_many_want_is_no_tenant() {
    let step = |tool| {
        let args = |n: u32| json!({"order": format!("O{n}"), "k": format!("K{}", n.max(20))});
        (0..100).map(move |n| call(&format!("s{n}"), tool, args(n)))
    };
    let found = crossings(step("x").chain(step("y")));
    assert!(!found.is_empty() && found.iter().all(|(_, value)| value.as_deref() == Some("K20")), "{found:?}");
}

#[test]
fn one_record_in_every_call_still_identifies_them() {
    let on_it = |session: &str, tool| call(session, tool, json!({"k": "K7", "by": format!("{session} {tool}")}));
    let others = (0..200).map(|n| on_it(&format!("s{n}"), "x"));
    let found = crossings([on_it("slow", "x")].into_iter().chain(others).chain([on_it("slow", "y")]));
    assert!(found.iter().any(|(core, _)| core.contains(&0) && core.contains(&201)), "{found:?}");
}

#[test]
fn a_result_holds_a_value_that_a_later_call_draws_on() {
    let next = |session| json!({"session": session, "tool": "next", "args": {"for": session}, "result": "Take T-311."});
    let take = |session| call(session, "take", json!({"task": "T-311", "as": format!("{session}!")}));
    assert_eq!(crossings([next("a"), next("b"), take("a"), take("b")]), [(vec![0, 1, 2, 3], Some("T-311".into()))]);
}

#[test]
fn an_act_is_about_what_its_agent_just_looked_at() {
    let look = |session| call(session, "x", json!({"shift": "N4", "by": session}));
    let act = |session, who| call(session, "y", json!({ "who": who }));
    let found = crossings([look("a"), look("b"), act("a", "ann"), act("b", "bob")]);
    assert_eq!(found, [(vec![0, 1, 2, 3], Some("N4".into()))]);
}

#[test]
fn calls_that_name_nothing_cross_on_their_service() {
    let calls = [call("a", "x", json!({})), call("b", "y", json!({"n": 95})), call("a", "y", json!({"n": 97}))];
    assert_eq!(crossings(calls), [(vec![0, 1, 2], None)]);
}

#[test]
fn one_actor_crosses_itself_in_one_turn_and_after_an_error() {
    let write = |n| call("a", "y", json!({"k": "K7", "n": n}));
    let with = |mut call: Value, key: &str| {
        call[key] = "t".into();
        call
    };
    assert_eq!(crossings([write(1), write(2)]), []);
    assert_eq!(crossings([with(write(1), "turn"), with(write(2), "turn")]).len(), 1);
    assert_eq!(crossings([with(write(1), "error"), write(2)]).len(), 1);
}

#[test]
fn a_pile_up_is_cut_into_small_crossings_that_hold_every_call() {
    let look = (0..500).map(|n| call(&format!("s{n}"), "x", json!({"k": format!("K{}", n % 5)})));
    let act = (0..500).map(|n| call(&format!("s{n}"), "y", json!({"k": format!("K{}", n % 5), "n": n})));
    let found = crossings(look.chain(act));
    assert!(found.len() < 1000 && found.iter().all(|(core, _)| core.len() <= 12));
    assert!((500..1000).all(|write| found.iter().any(|(core, _)| core.contains(&write))));
}
