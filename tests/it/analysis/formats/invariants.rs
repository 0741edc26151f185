//! What must not change the findings: the order of spans, and a trip through `racemark calls`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use racemark::Report;
use serde_json::{Value, json};

use super::scene::{MANIFEST, Span, agent, lost_update, model, otlp, otlp_of, span, tool};
use super::{calls, lines, report};

/// Few ids and coarse times, so that spans collide, tie, nest in circles and lack their parents.
fn any_span() -> impl Strategy<Value = Span> {
    let place = (1..3_u128, 1..14_u64, proptest::option::of(1..14_u64), 0..8_i64, 0..4_i64);
    (place, 0..7_u8, 0..3_u32, proptest::option::of("[ab]")).prop_map(|(place, kind, count, label)| {
        let (trace, id, parent, start, length) = place;
        let (during, args) = ((start * 10, (start + length) * 10), json!({"sku": "S", "count": count}));
        let own = match kind {
            0 => agent(id, label.as_deref().unwrap_or("clerk"), during),
            1 => model(id, during, &[("a", "set_stock", args), ("b", "get_stock", json!({"sku": "S"}))]),
            2 => span(id, "step", during, json!({"session.id": label})),
            3 | 4 => tool(id, "set_stock", during, args).with("gen_ai.tool.call.id", label),
            _ => tool(id, "get_stock", during, json!({"sku": "S"})).with("output.value", args.to_string()),
        };
        Span { trace, parent, ..own }
    })
}

fn as_json(report: Report) -> Value {
    serde_json::to_value(report).unwrap()
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_order_of_spans_never_changes_the_report(
        (spans, shuffled) in prop::collection::vec(any_span(), 1..24).prop_flat_map(|spans| (Just(spans.clone()), Just(spans).prop_shuffle()))
    ) {
        let one_batch_each = lines(shuffled.iter().map(|span| otlp_of([span.otlp()])));
        prop_assert_eq!(as_json(report(otlp(&spans), MANIFEST)), as_json(report(one_batch_each, MANIFEST)));
    }
}

#[test]
fn a_document_big_enough_for_several_threads_gives_the_same_report_in_any_layout() {
    let copy = |number: u128| {
        lost_update().into_iter().map(move |span| {
            let own =
                Span { trace: span.trace - 2 * number, ..span.clone() }.with("gen_ai.conversation.id", Value::Null);
            let args = span.text("gen_ai.tool.call.arguments").map(|args| args.replace('S', &format!("S{number}")));
            own.with("gen_ai.tool.call.arguments", args).otlp()
        })
    };
    let spans: Vec<Value> = (0..200).flat_map(copy).collect();
    let whole = report(otlp_of(spans.clone()).to_string(), MANIFEST);
    assert_eq!(whole.findings.len(), 200);
    assert_eq!(as_json(report(lines(spans.into_iter().rev().map(|span| otlp_of([span]))), MANIFEST)), as_json(whole));
}

#[test]
fn the_output_of_calls_gives_the_same_findings() {
    let write = |count| json!({"sku": "S", "count": count});
    let one_turn = vec![
        agent(1, "boss", (0, 900)),
        tool(2, "get_stock", (10, 20), json!({"sku": "S"})).under(1),
        model(3, (30, 40), &[("a", "set_stock", write(1)), ("b", "ask_clerk", json!({}))]).under(1),
        tool(4, "ask_clerk", (50, 500), json!({})).under(1),
        tool(5, "set_stock", (60, 200), write(1)).under(1),
        agent(6, "clerk", (55, 450)).under(4),
        tool(7, "set_stock", (100, 300), write(2)).under(6),
    ];
    for document in [otlp(&lost_update()), otlp(&one_turn)] {
        let findings = as_json(report(&document, MANIFEST))["findings"].clone();
        assert_eq!(findings.as_array().map(Vec::len), Some(1));
        assert_eq!(as_json(report(lines(calls(&document)), MANIFEST))["findings"], findings);
    }
}
