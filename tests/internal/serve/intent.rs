//! What an agent said, against what it wrote.

use serde_json::{Value, json};

use super::app::{INCIDENT, TestApp, World, assert_has, text};
use crate::outbound::doubles::Double;
use crate::outbound::doubles::models::{Conduct, OpenAi, evidence, prompt};
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::scene::{Run, at};

const HONEST: &str = r#"{"mismatches":[{"write":1,"said":"set the count  to 97","did":"\"count\":79","explanation":"The digits are swapped."}]}"#;
const MISQUOTES: &str =
    r#"{"mismatches":[{"write":1,"said":"set the count to 98","did":"79","explanation":"They differ."}]}"#;

async fn investigate(conducts: &[Conduct], config: &str) -> (TestApp, Double<OpenAi>, Value) {
    let (world, model) = (World::at(at(600)).await, Double::start(OpenAi::that(conducts.to_vec())).await);
    *world.tempo.vendor() = Tempo::default();
    world.open_incident(INCIDENT, json!({}));
    let run = Run::new(1, "a1", 0).saying("I will set the count to 97 for ada@customer.example.");
    world.tempo.vendor().push(&run.reads("SKU-42", 100).writes("SKU-42", 79).reads("SKU-42", 79).otlp());
    let app = world.start(&format!("[models.default]\n{}{config}", model.settings())).await;
    let clues = json!({ "trace_ids": [Run::trace_id(1)], "to": at(60), "incident": { "notes": INCIDENT } });
    let investigation = app.investigate_anomaly(clues).await;
    (app, model, investigation)
}

#[tokio::test]
async fn a_mismatch_is_shown_as_model_judged_apart_from_the_findings_and_goes_to_review() {
    let (app, model, investigation) =
        investigate(&[Conduct::Says(MISQUOTES), Conduct::Says(HONEST)], "[intent]\nenabled = true").await;
    let report = &investigation["report"];
    assert_eq!((text(&report["verdict"]), &report["findings"]), ("clean", &json!([])));
    assert_eq!(report["intent_mismatches"][0]["said"], "set the count to 97");
    assert_eq!(investigation["reviews"][0]["cause"], "intent_mismatch");
    assert_has(&app.note(), r#"Model-judged, not proven: the agent said "set the count to 97""#);

    let [first, second] = &model.requests()[..] else { panic!("one retry") };
    let write = evidence(&prompt(first))["writes"][0].take();
    assert_has(text(&write["said"]), "to 97 for [email:");
    assert_has(text(&write["read_back"]), "79");
    assert_has(&prompt(second), r#""set the count to 98" is not, word for word"#);
}

#[tokio::test]
async fn a_quote_that_is_not_in_the_trace_is_never_shown() {
    let (app, _, investigation) = investigate(&[Conduct::Says(MISQUOTES)], "[intent]\nenabled = true").await;
    assert_eq!((investigation["report"].get("intent_mismatches"), &investigation["reviews"]), (None, &json!([])));
    assert_has(&app.note(), "Clean");
}

#[tokio::test]
async fn it_is_off_unless_asked_for_and_stays_inside_the_token_budget() {
    for config in ["", "max_daily_tokens = 8000\n[intent]\nenabled = true"] {
        assert!(investigate(&[Conduct::Says(HONEST)], config).await.1.requests().is_empty(), "{config}");
    }
}
