//! Anomaly summaries, from the API, a schedule and the command line.

mod long_periods;

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::app::{ACCESS_TOKEN, TestApp, World, assert_has, eventually, text};
use super::doubles::Inbox;
use super::doubles::slack::Slack;
use super::process::racemark;
use crate::outbound::doubles::Double;
use crate::outbound::doubles::models::{Conduct, OpenAi, evidence, prompt};
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::scene::{Run, at};

const INVENTS: Conduct =
    Conduct::Edits(|answer| answer["anomaly_clusters"][0]["related_trace_ids"][0] = "deadbeef".into());

fn refused(number: u32, seconds: i64) -> Run {
    let run = Run::new(number, &format!("s{number}"), seconds).reads("SKU-9", 1);
    run.calls(
        "update_inventory_count",
        json!({ "sku": "SKU-9", "count": -1 }),
        json!(format!("Error: order {number} is locked")),
    )
}

/// One healthy session, one lost update and two failed updates, in the hour before 0.
async fn world() -> World {
    let world = World::at(at(600)).await;
    *world.tempo.vendor() = Tempo::default();
    let race = [
        Run::new(1, "a1", -600).reads("SKU-42", 100),
        Run::new(2, "b7", -300).reads("SKU-42", 100).writes("SKU-42", 95),
    ];
    let rest = [Run::new(3, "a1", -10).writes("SKU-42", 97), refused(4, -500), refused(5, -400)];
    race.iter().chain(&rest).for_each(|run| world.tempo.vendor().push(&run.otlp()));
    world
}

async fn with_model(conducts: &[Conduct], more: &str) -> (TestApp, Double<OpenAi>) {
    let model = Double::start(OpenAi::that(conducts.to_vec())).await;
    (world().await.start(&format!("[models.default]\n{}{more}", model.settings())).await, model)
}

async fn summarize(app: &TestApp, mut request: Value) -> Value {
    request["service"] = "ops-agent".into();
    let (status, reply) = app.post("/v1/summaries", request).await;
    assert_eq!(status, 202, "{reply}");
    app.run_to_the_end().await;
    app.get(&format!("/v1/summaries/{}", text(&reply["id"]))).await.1
}

fn clusters(summary: &Value) -> Vec<(&str, u64)> {
    let clusters = summary["anomaly_clusters"].as_array().unwrap().iter();
    clusters.map(|it| (text(&it["pattern_cluster_id"]), it["frequency"].as_u64().unwrap())).collect()
}

#[tokio::test]
async fn a_race_that_straddles_two_periods_is_in_the_later_one_only() {
    let app = world().await.start("").await;
    for (from, to, expected) in [(-350, -100, vec![]), (-100, 0, vec![("lost_update", 1)])] {
        let made = summarize(&app, json!({ "from": at(from), "to": at(to) })).await;
        assert_eq!((clusters(&made["summary"]), &made["summary"]["sessions_reviewed"]), (expected, &json!(1)));
    }
    let idle = summarize(&app, json!({ "from": at(100), "to": at(200) })).await;
    assert_has(&idle["summary"]["gaps"].to_string(), "no tool calls in the period");
}

#[tokio::test]
async fn a_finding_that_a_reviewer_rejected_is_left_out() {
    let app = world().await.start("").await;
    let found = app.investigate_anomaly(json!({ "service": "ops-agent", "from": at(-900), "to": at(0) })).await;
    let finding = &found["report"]["findings"][0]["finding_id"];
    assert_eq!(app.post("/v1/reviews", json!({ "finding_id": finding, "decision": "reject" })).await.0, 201);
    assert_eq!(clusters(&summarize(&app, json!({})).await["summary"]), [("failed_update", 2)]);
}

#[tokio::test]
async fn with_no_model_there_is_a_cluster_for_each_kind_and_slack_hears_of_it_and_nobody_is_paged() {
    let (world, slack) = (world().await, Double::start(Slack::default()).await);
    let more = format!("{}on = ['findings', 'review']\n[sinks.chat]\n{}", world.pager_sink(), slack.settings());
    let app = world.start(&more).await;
    let made = summarize(&app, json!({ "flagged": [{ "session_id": "b7", "reason": "An eval failed" }] })).await;
    let summary = &made["summary"];
    assert_eq!(clusters(summary), [("lost_update", 1), ("failed_update", 2), ("flagged", 1)]);
    assert_eq!((&summary["sessions_flagged"], &made["reviews"][0]["cause"]), (&json!(4), &json!("summary")));

    let event = made["sessions"][1]["events"].as_array().unwrap().last().unwrap().as_object().unwrap();
    for field in ["timestamp", "agent_id", "plan_step", "tool_name", "tool_args", "state_diff", "expected_next_step"] {
        assert!(event.contains_key(field), "{field}");
    }
    assert_eq!(event["state_diff"], json!([{ "resource": "inventory/SKU-42", "before": "100", "after": "97" }]));

    assert_has(&slack.vendor().messages().concat(), "- HIGH: Lost updates (1 session)");
    assert!(app.pagerduty.requests().is_empty() && app.siem().is_empty());
    assert_eq!(app.get("/v1/investigations").await.1["investigations"], json!([]));
    for (path, part) in [
        ("/summaries/ID", "order 4 is locked"),
        ("/v1/summaries/ID?format=markdown", "## Lost updates"),
        ("/summaries", "4 of 4"),
    ] {
        let reply =
            app.request(Method::GET, &path.replace("ID", text(&made["id"]))).bearer_auth(ACCESS_TOKEN).send().await;
        assert_has(&reply.unwrap().text().await.unwrap(), part);
    }
}

#[tokio::test]
async fn with_no_anomalies_behaviour_is_nominal_unless_nothing_was_seen() {
    let (app, model) = with_model(&[], "").await;
    app.tempo.vendor().push(&Run::new(9, "calm", -90_000).reads("SKU-1", 5).writes("SKU-1", 4).otlp());
    let calm = summarize(&app, json!({ "to": at(-89_000) })).await["summary"].take();
    assert_has(text(&calm["executive_summary"]), "Behaviour was nominal");
    assert_eq!((clusters(&calm), &calm["review_required"], model.requests().len()), (vec![], &json!(false), 0));

    let blind = summarize(&app, json!({ "to": at(-500_000) })).await["summary"].take();
    assert!(!blind.to_string().contains("ominal") && blind["review_required"] == true, "{blind}");
}

#[tokio::test]
async fn an_answer_that_fails_a_check_is_repaired() {
    let split = Conduct::Edits(|answer| {
        let clusters = answer["anomaly_clusters"].as_array_mut().unwrap();
        let moved = clusters[0]["related_trace_ids"].as_array_mut().unwrap().pop().unwrap();
        clusters[1]["related_trace_ids"].as_array_mut().unwrap().push(moved);
        (clusters[0]["frequency"], clusters[1]["frequency"]) = (1.into(), 2.into());
    });
    for (conduct, complaint) in [
        (INVENTS, r#"There is no trace "deadbeef""#),
        (Conduct::Edits(|answer| answer["anomaly_clusters"][0]["frequency"] = 7.into()), "must be 2, the number"),
        (Conduct::Edits(|answer| answer["anomaly_clusters"][0]["severity_score"] = 0.9.into()), "is MEDIUM, so"),
        (Conduct::Edits(|answer| answer["executive_summary"] = "4,312 were checked.".into()), "the figure \"4,312\""),
        (Conduct::Edits(|answer| answer["overall_assessment"] = "Healthy.".into()), "may not say \"Healthy\""),
        (
            Conduct::Edits(|answer| answer["anomaly_clusters"][0]["description"] = "What the agent did".into()),
            "repeats",
        ),
        (split, "with the others of its signature"),
    ] {
        let (app, model) = with_model(&[conduct, Conduct::Faithful], "[summaries]\npolicy = 'Never oversell.'").await;
        let summary = summarize(&app, json!({})).await["summary"].take();
        assert_eq!(
            (text(&summary["model_summary"]["model"]), clusters(&summary["model_summary"]).len()),
            ("test-model", 2)
        );
        let retry = prompt(&model.requests()[1]);
        assert_has(&retry, complaint);
        assert_eq!(evidence(&retry)["policy"], "Never oversell.");
    }
}

#[tokio::test]
async fn after_three_retries_it_reaches_a_person_with_the_traces_and_the_answers() {
    let (app, model) = with_model(&[INVENTS], "").await;
    let made = summarize(&app, json!({})).await;
    assert_eq!((model.requests().len(), made["sessions"].as_array().unwrap().len()), (4, 3));
    assert_eq!(clusters(&made["summary"]), [("lost_update", 1), ("failed_update", 2)]);
    assert!(!made.to_string().contains("deadbeef"));
    assert_has(text(&app.get("/v1/reviews").await.1["reviews"][0]["reason"]), "no usable answer");
    assert_has(text(&app.audited("model_asked").await[3]["document"]["raw_answer"]), "deadbeef");
}

#[tokio::test]
async fn a_model_that_makes_light_of_a_proven_loss_changes_no_grade_count_or_review() {
    let belittles = Conduct::Edits(|answer| {
        for cluster in answer["anomaly_clusters"].as_array_mut().unwrap() {
            (cluster["severity"], cluster["severity_score"]) = ("LOW".into(), 0.1.into());
        }
    });
    let by_rule = summarize(&world().await.start("").await, json!({})).await["summary"].take();
    let slack = Double::start(Slack::default()).await;
    let (app, _model) = with_model(&[belittles], &format!("[sinks.chat]\n{}", slack.settings())).await;
    let made = summarize(&app, json!({})).await;
    let summary = &made["summary"];
    for field in ["anomaly_clusters", "executive_summary", "overall_assessment", "confidence", "review_required"] {
        assert_eq!(summary[field], by_rule[field], "{field}");
    }
    let gravest = &summary["model_summary"]["anomaly_clusters"][0];
    assert_eq!(gravest["severity"], "HIGH");
    assert_has(text(&gravest["severity_justification"]), "The rules raised it from LOW. The calls prove harm");

    let mut outputs = vec![slack.vendor().messages().concat()];
    for path in ["/summaries/ID", "/v1/summaries/ID?format=markdown"] {
        let request = app.request(Method::GET, &path.replace("ID", text(&made["id"]))).bearer_auth(ACCESS_TOKEN);
        outputs.push(request.send().await.unwrap().text().await.unwrap());
    }
    for output in outputs {
        let (before, after) = output.split_once("Added by the model test").unwrap_or_else(|| panic!("{output}"));
        assert!(before.contains("probably damaged data") && !before.contains("Mend the tools"), "{output}");
        assert_has(after, "Mend the tools");
    }
}

#[tokio::test]
async fn a_period_that_was_not_wholly_read_is_never_called_healthy() {
    let calm = Conduct::Edits(|answer| {
        answer["overall_assessment"] = "Broadly healthy.".into();
        (answer["anomaly_clusters"][0]["severity"], answer["anomaly_clusters"][0]["severity_score"]) =
            ("LOW".into(), 0.1.into());
    });
    let (world, model) = (World::on_sqlite().await, Double::start(OpenAi::that([calm])).await);
    world.write_config(&format!("[models.default]\n{}", model.settings()));
    let poll = json!({ "session": "s", "tool": "get_job", "args": { "id": 1 }, "result": "queued" });
    let whole = format!("{poll}\n{poll}\n{poll}\n");
    let cut = format!("{whole}{{\"session\":\"s\",\"tool\":\"upd");
    for arguments in [&[][..], &["--config", "racemark.toml"]] {
        assert_has(&summarize_file(&world, &whole, arguments).await.to_string(), "healthy");
        let summary = summarize_file(&world, &cut, arguments).await;
        assert!(!summary.to_string().contains("healthy") && summary["review_required"] == true, "{summary}");
        assert_has(text(&summary["overall_assessment"]), "Inconclusive");
    }
}

#[tokio::test]
async fn a_models_clusters_in_a_summary_of_the_first_release_are_still_followed() {
    let (world, model) = (World::on_sqlite().await, Double::start(OpenAi::default()).await);
    world.write_config(&format!("[models.default]\n{}", model.settings()));
    let calls = json!({ "session": "s", "tool": "create_order", "args": { "id": 1 }, "error": "denied" }).to_string();
    let mut old = summarize_file(&world, &calls, &["--config", "racemark.toml"]).await;
    let mut added = old.as_object_mut().unwrap().remove("model_summary").unwrap();
    added["anomaly_clusters"][0]["pattern_cluster_id"] = "old_name".into();
    (old["written_by"], old["anomaly_clusters"]) = (added["model"].take(), added["anomaly_clusters"].take());
    fs::write(world.path("old.json"), old.to_string()).unwrap();

    let new = summarize_file(&world, &calls, &["--config", "racemark.toml", "--previous", "old.json"]).await;
    assert_eq!(clusters(&new["model_summary"]), [("old_name", 1)]);
    let points = |summary: &Value| summary["anomaly_clusters"][0]["trend"].as_array().unwrap().len();
    assert_eq!([points(&new), points(&new["model_summary"])], [1, 2], "the rules have no earlier count, not one of 0");
}

#[tokio::test]
async fn a_cheap_model_hands_on_only_what_it_doubts() {
    let doubts = Conduct::Edits(|answer| answer["confidence"] = 0.3.into());
    for (conduct, handed_on) in [(Conduct::Faithful, 0), (doubts, 1), (INVENTS, 1)] {
        let cheap = Double::start(OpenAi::that([conduct])).await;
        let (app, strong) =
            with_model(&[], &format!("[models.cheap]\n{}[summaries]\nfirst_pass_model = 'cheap'", cheap.settings()))
                .await;
        assert_eq!(summarize(&app, json!({})).await["summary"]["model_summary"]["confidence"], 0.9);
        assert_eq!(strong.requests().len(), handed_on);
    }
}

#[tokio::test]
async fn cluster_ids_last_and_review_is_for_the_new_the_grave_and_the_unsure() {
    let renames = Conduct::Edits(|answer| answer["anomaly_clusters"][0]["pattern_cluster_id"] = "brand_new".into());
    let grave = Conduct::Edits(|answer| {
        (answer["anomaly_clusters"][0]["severity"], answer["anomaly_clusters"][0]["severity_score"]) =
            ("CRITICAL".into(), 0.81.into());
    });
    let unsure = Conduct::Edits(|answer| answer["confidence"] = 0.5.into());
    let (app, _model) = with_model(&[Conduct::Faithful, renames, Conduct::Faithful, grave, unsure], "").await;
    let first = summarize(&app, json!({})).await["summary"].take();
    assert_has(text(&first["review_reasons"][0]), "2 patterns that no earlier summary had");

    app.tempo.vendor().push(&refused(6, 700).otlp());
    app.advance(Duration::from_mins(10)).await;
    let second = summarize(&app, json!({})).await;
    let cluster = &second["summary"]["model_summary"]["anomaly_clusters"][1];
    let trend: Vec<_> = cluster["trend"].as_array().unwrap().iter().map(|point| &point["frequency"]).collect();
    assert_eq!(
        (&cluster["pattern_cluster_id"], &second["reviews"]),
        (&first["model_summary"]["anomaly_clusters"][1]["pattern_cluster_id"], &json!([]))
    );
    assert_eq!(trend, [2, 3]);
    let page =
        app.request(Method::GET, &format!("/summaries/{}", text(&second["id"]))).bearer_auth(ACCESS_TOKEN).send().await;
    assert_has(&page.unwrap().text().await.unwrap(), "Sessions in each summary: 2, 3");

    for reason in ["a score above 0.8", "has low confidence"] {
        assert_has(text(&summarize(&app, json!({})).await["reviews"][0]["reason"]), reason);
    }
}

#[tokio::test]
async fn a_schedule_makes_each_summary_once_across_restarts() {
    const HOURLY: &str = "[summaries.schedules.ops-agent]\ncron = '0 * * * *'";
    let list = async |app: &TestApp| app.get("/v1/summaries").await.1["summaries"].as_array().unwrap().clone();
    let app = world().await.start(HOURLY).await;
    eventually(async || list(&app).await.pop().filter(|summary| summary["state"] == "done")).await;

    let app = app.stop().await.start(HOURLY).await;
    app.advance(Duration::from_hours(1)).await;
    let both =
        eventually(async || Some(list(&app).await).filter(|all| all.len() > 1 && all[0]["state"] == "done")).await;
    let headlines: Vec<_> = both.iter().map(|summary| text(&summary["headline"]).split(';').next().unwrap()).collect();
    assert_eq!(headlines, ["0 of 0 sessions flagged", "3 of 4 sessions flagged"]);
}

#[tokio::test]
async fn a_bad_request_is_told_what_to_change() {
    let app = TestApp::start("").await;
    for (request, cause) in [
        (json!({}), "`service`"),
        (json!({ "service": "a", "from": at(0), "to": at(0) }), "before `to`"),
        (json!({ "service": "a", "from": at(0), "to": at(15 * 86_400) }), "at most 14 days"),
        (json!({ "service": "a", "flagged": vec![json!({ "id": "s" }); 101] }), "at most 100"),
    ] {
        let (status, reply) = app.post("/v1/summaries", request).await;
        assert_eq!(status, 400);
        assert_has(text(&reply["error"]), cause);
    }
}

async fn summarize_file(world: &World, calls: &str, arguments: &[&str]) -> Value {
    fs::write(world.path("calls.json"), calls).unwrap();
    let mut command = racemark(&["summarize", "--format", "json", "calls.json"]);
    command.args(arguments).current_dir(world.path(""));
    let output = tokio::process::Command::from(command).output().await.unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

#[tokio::test]
async fn a_thousand_flagged_sessions_fit_a_small_context_and_each_is_counted_once() {
    let (world, model) = (World::on_sqlite().await, Double::start(OpenAi::default()).await);
    world.write_config(&format!(
        "[models.default]\n{}max_input_tokens = 3000\nmax_output_tokens = 1000",
        model.settings()
    ));
    let tools = ["create_order", "send_email", "delete_user"];
    let call =
        |n: usize| json!({ "session": format!("s{n}"), "tool": tools[n % 3], "args": { "id": n }, "error": "denied" });
    let summary =
        summarize_file(&world, &(0..1000).map(call).collect::<Value>().to_string(), &["--config", "racemark.toml"])
            .await;

    let summary = &summary["model_summary"];
    let all = summary["anomaly_clusters"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["related_trace_ids"].as_array().unwrap());
    assert_eq!([all.clone().count(), all.map(text).collect::<BTreeSet<_>>().len()], [1000; 2]);
    assert_eq!(clusters(summary).iter().map(|(_, frequency)| frequency).collect::<Vec<_>>(), [&334, &333, &333]);
    assert_eq!([&summary["model"], &summary["executive_summary"]], ["test-model", "Some tasks failed."]);
    for request in model.requests() {
        let messages = request.body_json::<Value>().unwrap()["messages"].take();
        assert!(
            messages.as_array().unwrap().iter().map(|message| text(&message["content"]).len()).sum::<usize>()
                <= 3000 * 3
        );
    }
}

#[tokio::test]
async fn each_check_flags_its_fault_and_passes_over_its_look_alike() {
    let schema = json!({ "type": "object", "required": ["id"], "properties": { "id": { "type": "integer" } } });
    let chat = |name: &str, calls: &[(&str, Value, &str)]| {
        let turns = calls.iter().flat_map(|(tool, arguments, result)| {
            let call = json!({ "id": "c", "function": { "name": tool, "arguments": arguments.to_string() } });
            [
                json!({ "role": "assistant", "tool_calls": [call] }),
                json!({ "role": "tool", "tool_call_id": "c", "content": result }),
            ]
        });
        json!({ "session_id": name, "tools": [{ "function": { "name": "get_job", "parameters": schema } }], "messages": turns.collect::<Value>() })
    };
    let get = |id: Value, result| ("get_job", json!({ "id": id }), result);
    let sessions = json!([
        chat("loops", &[get(json!(1), "queued"), get(json!(1), "queued"), get(json!(1), "queued")]),
        chat("polls", &[get(json!(2), "queued"), get(json!(2), "running"), get(json!(2), "done")]),
        chat("stuck", &[get(json!(3), "Error: no"), get(json!(4), "Error: no"), get(json!(5), "Error: no")]),
        chat("stumbles", &[get(json!(6), "Error: no"), get(json!(7), "done"), get(json!(8), "Error: no")]),
        chat("malformed", &[get(json!("next"), "done")]),
        chat("stringified", &[get(json!("9"), "done")]),
        chat("refused", &[("create_job", json!({ "name": "a" }), "Error: quota")]),
    ]);
    let summary = summarize_file(&World::on_sqlite().await, &sessions.to_string(), &[]).await;
    let found = summary["anomaly_clusters"].as_array().unwrap().iter();
    let found: BTreeSet<_> =
        found.map(|it| format!("{} {}", text(&it["pattern_cluster_id"]), it["related_trace_ids"])).collect();
    let expected = [
        r#"error_run ["stuck"]"#,
        r#"failed_update ["refused"]"#,
        r#"invalid_arguments ["malformed"]"#,
        r#"repeated_calls ["loops"]"#,
    ];
    assert_eq!(found, expected.map(String::from).into());
}
