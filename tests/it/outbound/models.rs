//! Each model API's dialects and traps.

use racemark::harness::outbound::{ModelSettings, Outcome};
use serde_json::{Value, json};

use super::doubles::models::{Anthropic, Conduct, OpenAi};
use super::doubles::{Answer, Double, TOKEN, Vendor, header};
use super::explain::Case;

fn bodies(model: &Double<impl Vendor>) -> Vec<Value> {
    model.requests().iter().map(|request| request.body_json().expect("requests are JSON")).collect()
}

#[test]
fn bad_settings_name_their_fault() {
    for (toml, fault) in [
        ("type = 'openai'", "missing field `name`"),
        ("type = 'openai'\nname = ' '", "`name` is empty"),
        ("type = 'anthropic'\nname = 'm'\ntemperature = 0", "unknown field `temperature`"),
        ("type = 'openai'\nname = 'm'\noutput = 'tool'", "unknown variant `tool`"),
    ] {
        let error = toml::from_str::<ModelSettings>(toml).unwrap_err();
        assert!(error.message().contains(fault), "{error}");
    }
}

#[tokio::test]
async fn openai_azure_and_ollama_are_each_asked_in_their_own_way() {
    let (case, model) = (Case::sku42().await, Double::start(OpenAi::default()).await);
    let azure =
        model.settings().replace("/v1", "/openai/deployments/d?api-version=2024-10-21") + "token_header = 'api-key'";
    let ollama = model.settings() + "max_tokens_field = 'max_tokens'\noutput = 'json'";
    for toml in [model.settings(), azure, ollama] {
        assert_eq!(case.explained_by(&toml).await.1.outcome, Outcome::Explained);
    }
    let (requests, bodies) = (model.requests(), bodies(&model));

    let format = &bodies[0]["response_format"]["json_schema"];
    let fields = format["schema"]["properties"]["findings"]["items"]["properties"].as_object().unwrap();
    assert_eq!(fields.keys().take(2).collect::<Vec<_>>(), ["finding_id", "tool_call_ids"], "evidence before opinion");
    assert_eq!(
        json!([format["strict"], bodies[0]["store"], bodies[0]["max_completion_tokens"]]),
        json!([true, false, 4000])
    );

    assert!(requests[1].url.as_str().ends_with("/openai/deployments/d/chat/completions?api-version=2024-10-21"));
    assert_eq!((header(&requests[1], "api-key"), bodies[1].get("store")), (Some(TOKEN), None));
    assert_eq!(json!([bodies[2]["max_tokens"], bodies[2]["response_format"]]), json!([4000, {"type": "json_object"}]));
}

#[tokio::test]
async fn anthropic_can_answer_by_a_forced_tool_call() {
    let model = Double::start(Anthropic::default()).await;
    let (_, explanation) = Case::sku42().await.explained_by(&(model.settings() + "output = 'tool'")).await;
    assert_eq!((explanation.outcome, bodies(&model)[0].get("output_config")), (Outcome::Explained, None));
}

#[tokio::test]
async fn a_refusal_is_not_retried() {
    let case = Case::sku42().await;
    let openai = Double::start(OpenAi::that([Conduct::Refuses])).await;
    let anthropic = Double::start(Anthropic::that([Conduct::Refuses])).await;
    assert_eq!(case.fails_with(&openai.settings()).await, ["The model refused: I can't help with that."]);
    assert_eq!(case.fails_with(&anthropic.settings()).await, ["The model refused: cyber"]);

    openai.fail_next(Answer::json(400, json!({"error": {"type": null, "code": "content_filter"}})));
    assert_eq!(case.fails_with(&openai.settings()).await, ["The model refused: content_filter"]);
}

#[tokio::test]
async fn an_answer_that_was_cut_off_gets_twice_the_room() {
    let model = Double::start(Anthropic::that([Conduct::CutOff, Conduct::Faithful])).await;
    assert_eq!(Case::sku42().await.explained_by(&model.settings()).await.1.outcome, Outcome::Explained);
    assert_eq!(bodies(&model).iter().map(|body| &body["max_tokens"]).collect::<Vec<_>>(), [4000, 8000]);
}

#[tokio::test]
async fn a_429_is_retried_for_pacing_but_not_for_money_or_past_the_deadline() {
    let case = Case::sku42().await;
    let (openai, anthropic) = (Double::start(OpenAi::default()).await, Double::start(Anthropic::default()).await);
    let throttled = |error: Value, millis| Answer::json(429, json!({"error": error})).header("retry-after-ms", millis);

    openai.fail_next(throttled(json!({"code": "rate_limit_exceeded"}), "1"));
    assert_eq!(case.explained_by(&openai.settings()).await.1.outcome, Outcome::Explained);
    openai.fail_next(throttled(json!({"code": "rate_limit_exceeded"}), "60000"));
    assert_eq!(case.fails_with(&openai.settings()).await.len(), 1);

    openai.fail_next(throttled(json!({"type": "insufficient_quota"}), "1"));
    anthropic.fail_next(throttled(json!({"details": {"error_code": "enforced_spend_limit_reached"}}), "1"));
    for toml in [openai.settings(), anthropic.settings()] {
        let errors = case.fails_with(&toml).await;
        assert!(errors.len() == 1 && errors[0].contains("Add credit"), "{errors:?}");
    }
}

#[tokio::test]
async fn a_wrong_key_is_not_repeated_in_the_record() {
    let model = Double::start(OpenAi::default()).await;
    let errors = Case::sku42().await.fails_with(&model.settings().replace(TOKEN, "sk-mistaken")).await;
    assert!(errors[0].contains("Incorrect API key provided: [secret]"), "{errors:?}");
}

#[tokio::test]
async fn a_real_llama_servers_bytes_are_understood() {
    let (case, model) = (Case::sku42().await, Double::start(OpenAi::default()).await);
    for (status, body, error) in [
        (200, include_str!("../../fixtures/models/llama-json-schema.json"), "\"findings\" is a required property"),
        (200, include_str!("../../fixtures/models/llama-json-schema-truncated.json"), "cut off"),
        (400, include_str!("../../fixtures/models/llama-context-overflow-400.json"), "too long"),
        (401, include_str!("../../fixtures/models/llama-wrong-key.json"), "Invalid API Key"),
    ] {
        model.fail_when(|_| true, Answer::text(status, body));
        let errors = case.fails_with(&model.settings()).await;
        assert!(errors[0].contains(error), "{errors:?}");
    }
}

#[tokio::test]
async fn a_prompt_that_overflowed_or_was_silently_cut_is_sent_again_shorter() {
    let case = Case::with_races(12).await;
    let overflow = Answer::json(400, json!({"error": {"code": "context_length_exceeded"}}));
    let choices = json!([{"message": {"content": "{}"}, "finish_reason": "stop"}]);
    let cut = Answer::json(200, json!({"choices": choices, "usage": {"prompt_tokens": 2048, "completion_tokens": 1}}));
    for answer in [overflow, cut] {
        let model = Double::start(OpenAi::default()).await;
        model.fail_next(answer);
        assert_eq!(case.explained_by(&model.settings()).await.1.outcome, Outcome::Explained);
        assert!(model.requests()[1].body.len() < model.requests()[0].body.len() * 3 / 4);
    }
}
