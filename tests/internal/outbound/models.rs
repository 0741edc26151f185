//! Each model API's dialects and traps.

use serde_json::{Value, json};

use super::doubles::models::{Anthropic, Conduct, OpenAi, Server};
use super::doubles::{Answer, Double, TOKEN, Vendor, header};
use super::explain::Case;
use crate::service::model::{Outcome, Settings as ModelSettings};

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

#[tokio::test]
async fn a_server_that_refuses_openais_additions_is_asked_without_them() {
    let case = Case::sku42().await;
    for server in [Server::Gemini, Server::Mistral] {
        let model = Double::start(OpenAi::served_by(server)).await;
        let (_, explanation) = case.explained_by(&model.settings()).await;
        assert_eq!((explanation.outcome, explanation.attempts.len()), (Outcome::Explained, 1));
        assert_eq!(bodies(&model)[1]["max_tokens"], 4000);
    }
}

#[tokio::test]
async fn the_manuals_dated_azure_address_serves_a_reasoning_model_and_stores_nothing() {
    let manual = crate::support::manual::read("docs/model.md");
    let path = manual.split('"').find_map(|url| url.split_once(".com/openai/deployments")).unwrap().1;
    let model = Double::start(OpenAi::served_by(Server::Azure)).await;
    let toml = model.settings().replace("/v1", &format!("/openai/deployments{path}")) + "token_header = 'api-key'";
    assert_eq!(Case::sku42().await.explained_by(&toml).await.1.outcome, Outcome::Explained);
    assert_eq!(bodies(&model)[0]["store"], false);
}

/// Five findings overflow its context, and the second prompt must fit.
async fn is_asked_again_shorter(case: &Case, vendor: impl Vendor, error: &str) {
    let model = Double::start(vendor).await;
    let (_, explanation) = case.explained_by(&model.settings()).await;
    assert_eq!(explanation.outcome, Outcome::Explained, "{explanation:?}");
    assert!(explanation.attempts[0].errors.concat().contains(error), "{explanation:?}");
}

#[tokio::test]
async fn each_servers_way_of_overflowing_is_understood() {
    let case = Case::with_races(12).await;
    is_asked_again_shorter(&case, OpenAi::served_by(Server::Vllm { context: 8096 }), "too long").await;
    is_asked_again_shorter(&case, OpenAi::served_by(Server::Ollama { context: 4096 }), "only part").await;
    let mut anthropic = Anthropic::default();
    anthropic.1.context = Some(4096);
    is_asked_again_shorter(&case, anthropic, "too long").await;
}

#[tokio::test]
async fn an_answer_to_half_a_prompt_is_not_used_however_small_the_context() {
    let model = Double::start(OpenAi::served_by(Server::Ollama { context: 1024 })).await;
    let errors = Case::sku42().await.fails_with(&model.settings()).await;
    assert!(errors[0].contains("raise its context"), "{errors:?}");
}

#[tokio::test]
async fn anthropics_400s_say_what_to_do() {
    let (case, model) = (Case::sku42().await, Double::start(Anthropic::default()).await);
    model.vendor().1.has_several_workspaces = true;
    assert!(case.fails_with(&model.settings()).await[0].contains("Set `workspace_id`"));
    let toml = model.settings() + "workspace_id = 'wrkspc_1'";
    assert_eq!(case.explained_by(&toml).await.1.outcome, Outcome::Explained);

    model.vendor().1.is_out_of_credit = true;
    let errors = case.fails_with(&toml).await;
    assert!(errors.len() == 1 && errors[0].contains("Add credit"), "{errors:?}");
}
