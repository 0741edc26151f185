//! `racemark doctor` names the cause and the cure of each usual mistake.

use chrono::Utc;
use serde_json::{Value, json};

use super::support::{Folder, Run, made_recent};
use crate::outbound::doubles::datadog::Datadog;
use crate::outbound::doubles::datadog_apm::DatadogApm;
use crate::outbound::doubles::langsmith::LangSmith;
use crate::outbound::doubles::models::{Conduct, OpenAi};
use crate::outbound::doubles::phoenix::Phoenix;
use crate::outbound::doubles::recorded::{MANIFEST, SKU42_DATADOG, SKU42_GENAI, SKU42_OPENINFERENCE, Story};
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, Double, TOKEN, Vendor};
use crate::outbound::scene::{self, at};
use crate::serve::doubles::grafana::{DASHBOARD, Grafana};
use crate::serve::doubles::incident_io::IncidentIo;
use crate::serve::doubles::pagerduty::PagerDuty;

const SERVICE: &str = "[services.Checkout]\nnames = ['ops-agent']\n";

/// The story as of ten minutes ago, with each of these texts replaced.
fn lately(story: Story, edits: &[(&str, &str)]) -> Story {
    let mut recent = story;
    recent.json = edits.iter().fold(made_recent(story.json), |json, (old, new)| json.replace(old, new)).leak();
    recent
}

fn source(double: &Double<impl Vendor>) -> String {
    format!("[sources.traces]\n{}", double.settings())
}

fn doctor(config: &str) -> Run {
    Folder::new().with("racemark.toml", config).run("doctor --config racemark.toml", &[])
}

/// Asserts that a line has this mark and finding, and that the next has this cure.
#[track_caller]
fn assert_says(run: &Run, mark: &str, finding: &str, cure: &str) {
    let lines: Vec<_> = run.stdout.lines().collect();
    let says = |pair: &[&str]| pair[0].starts_with(mark) && pair[0].contains(finding) && pair[1].contains(cure);
    assert!(lines.windows(2).any(says), "no {mark} {finding:?} with {cure:?} in:\n{}{}", run.stdout, run.stderr);
    assert_eq!(run.code, i32::from(run.stdout.contains("FAIL")));
    assert!(!run.stdout.contains("s3cret"), "{}", run.stdout);
}

#[tokio::test]
async fn a_sound_set_up_passes_and_nothing_is_posted_or_created() {
    let tempo = Double::start(Tempo::holding(lately(SKU42_GENAI, &[]))).await;
    let (model, pagerduty) = (Double::start(OpenAi::default()).await, Double::start(PagerDuty::default()).await);
    let config = format!(
        "public_url = 'https://racemark.example.com'\nmanifest = 'tools.toml'\naccess.token = 's3cret-that-is-long'
         webhooks.pd = {{ type = 'pagerduty', secrets = ['s3cret'] }}
         {}{SERVICE}[models.default]\n{}[sinks.notes]\n{}",
        source(&tempo),
        model.settings(),
        pagerduty.settings(),
    );
    let folder = Folder::new().with("racemark.toml", &config).with("tools.toml", MANIFEST);

    let offline = folder.run("doctor --config racemark.toml --offline", &[]);
    assert_says(&offline, "skip", "not tried with --offline", "");
    assert!(tempo.requests().is_empty() && model.requests().is_empty() && pagerduty.requests().is_empty());

    // A proxy that would refuse, were loopback sent through it.
    let proxy = Double::start(Tempo::default()).await;
    let run = folder.run("doctor --config racemark.toml", &[("HTTP_PROXY", &proxy.url())]);
    assert_says(&run, "ok", r#""ops-agent": 4 tool calls in 2 recent traces, 4 with arguments"#, "");
    assert_says(&run, "ok", "test-model explained a made-up race", "");
    assert_says(&run, "skip", "https://racemark.example.com/webhooks/pd", "");
    assert_says(&run, "skip", "not tried: adding a note", "");
    assert!(run.stdout.ends_with("Nothing failed: 6 passed, 0 warnings, 2 not tried.\n"), "{}", run.stdout);
    assert!(pagerduty.requests().iter().all(|request| request.method == "GET") && proxy.requests().is_empty());
    assert_eq!(folder.files().len(), 2);
}

#[tokio::test]
async fn a_wrong_key() {
    let (tempo, model) = (Double::start(Tempo::default()).await, Double::start(OpenAi::default()).await);
    let config = format!("{}{SERVICE}[models.default]\n{}", source(&tempo), model.settings());
    let run = doctor(&config.replace(TOKEN, "wrong-s3cret"));
    assert_says(&run, "FAIL", "Tempo answered 401", "Check `token`");
    assert_says(&run, "FAIL", "Incorrect API key", "check `token`");
    assert_says(&run, "skip", "until its source answers", "");

    let pagerduty = Double::start(PagerDuty::default()).await;
    pagerduty.fail_when(|_| true, Answer::text(401, ""));
    assert_says(&doctor(&format!("[sinks.notes]\n{}", pagerduty.settings())), "FAIL", "answered 401", "Fix:");
}

#[tokio::test]
async fn a_wrong_region_or_address() {
    let datadog = Double::start(Datadog::holding(SKU42_DATADOG)).await;
    datadog.fail_when(|_| true, Answer::json(403, json!({"errors": ["Forbidden"]})));
    assert_says(&doctor(&source(&datadog)), "FAIL", "Datadog answered 403", "any other region refuses a valid key");

    let langsmith = Double::start(LangSmith::default()).await;
    assert_says(&doctor(&source(&langsmith).replace("/api/v1", "/o/acme")), "FAIL", "answered 404", "Set `url`");
    langsmith.fail_when(|_| true, Answer::text(403, ""));
    assert_says(&doctor(&source(&langsmith)), "FAIL", "LangSmith answered 403", "https://eu.api.smith.langchain.com");
}

#[tokio::test]
async fn an_unknown_project() {
    let langsmith = Double::start(LangSmith::default()).await;
    let run = doctor(&(source(&langsmith) + "projects = ['ops-agnet']"));
    assert_says(&run, "FAIL", r#"LangSmith has no project "ops-agnet""#, r#"Did you mean "ops-agent"?"#);

    let phoenix = Double::start(Phoenix::holding(lately(SKU42_OPENINFERENCE, &[]))).await;
    let run = doctor(&(source(&phoenix) + "[services.Billing]\n[services.default]"));
    assert_says(&run, "FAIL", r#"Phoenix has no project "Billing""#, r#""ops-agent""#);
    assert_says(&run, "FAIL", r#""default" is in Phoenix, but with no tool call"#, "docs/traces.md");
}

#[tokio::test]
async fn a_service_name_that_matches_no_traces() {
    let story = lately(SKU42_GENAI, &[]);
    let (tempo, apm) = (Double::start(Tempo::holding(story)).await, Double::start(DatadogApm::holding(story)).await);
    for source in [source(&tempo), source(&apm)] {
        let run = doctor(&(source + "[services.Checkout]\nnames = ['ops-agent', 'Ops_Agent']"));
        assert_says(&run, "FAIL", r#""Ops_Agent" matches no traces"#, r#"Did you mean "ops-agent"?"#);
        assert_says(&run, "ok", r#""ops-agent": 4 tool calls"#, "");
    }
}

#[tokio::test]
async fn with_no_service_listed_the_agents_are_found() {
    let tempo = Double::start(Tempo::holding(lately(SKU42_GENAI, &[("ops-agent", r"ops\u001b[2J\nagent")]))).await;
    let run = doctor(&source(&tempo));
    assert_says(&run, "ok", r#""ops\u{1b}[2J\nagent": 4 tool calls"#, "");

    let phoenix = Double::start(Phoenix::holding(lately(SKU42_OPENINFERENCE, &[]))).await;
    assert_says(&doctor(&source(&phoenix)), "ok", r#""ops-agent": 4 tool calls"#, "");

    let empty = Double::start(Tempo::default()).await;
    assert_says(&doctor(&source(&empty)), "FAIL", "no tool call was found", "docs/traces.md");
}

#[tokio::test]
async fn traces_without_arguments_or_sessions() {
    let unrecorded = ["gen_ai.tool.call.arguments", "gen_ai.output.messages", "gen_ai.conversation.id", "all_messages"];
    let tempo = Double::start(Tempo::holding(lately(SKU42_GENAI, &unrecorded.map(|key| (key, "other"))))).await;
    let run = doctor(&(source(&tempo) + SERVICE));
    assert_says(
        &run,
        "FAIL",
        "4 tool calls in 2 recent traces, 0 with arguments",
        "Turn on the recording of tool arguments",
    );
    assert_says(&run, "warn", "no trace has a session id", "docs/traces.md");
}

#[tokio::test]
async fn tracing_that_misstates_who_made_a_call() {
    let lately = (Utc::now() - at(0)).num_seconds() - 600;
    let call = |number, session, user| scene::Run::new(number, session, lately).for_user(user).reads("A-1", 9).otlp();
    let examine = async |traces: [Value; 2]| {
        let tempo = Double::start(Tempo::default()).await;
        traces.iter().for_each(|trace| tempo.vendor().push(trace));
        doctor(&(source(&tempo) + SERVICE))
    };
    let sound = examine([call(1, "s1", "ann"), call(2, "s2", "bob")]).await;
    assert_says(&sound, "ok", "2 tool calls", "");
    assert!(!sound.stdout.contains("wrong session"), "{}", sound.stdout);

    let shared = examine([call(1, "default", "ann"), call(2, "default", "bob")]).await;
    assert_says(&shared, "warn", r#"2 users share the session id "default""#, "its own session id");

    let mut orphan = call(2, "s2", "bob");
    orphan["resourceSpans"][0]["scopeSpans"][0]["spans"][1]["parentSpanId"] = json!("");
    let parentless = examine([call(1, "s1", "ann"), orphan]).await;
    assert_says(&parentless, "warn", "spans of get_inventory_count have no parent", "trace context");
}

#[tokio::test]
async fn projects_that_are_not_named_or_are_too_many() {
    let phoenix = Double::start(Phoenix::holding(lately(SKU42_OPENINFERENCE, &[])).in_default_project()).await;
    let run = doctor(&(source(&phoenix) + SERVICE));
    assert_says(&run, "ok", r#""ops-agent": 4 tool calls"#, "");
    assert_says(&run, "warn", r#"no project "ops-agent", so all of its default one is read"#, "name its project");

    let mut crowded = LangSmith::default();
    crowded.projects.extend((0..30).map(|number| format!("project-{number}")));
    let langsmith = Double::start(crowded).await;
    let run = doctor(&(source(&langsmith) + SERVICE));
    assert_says(&run, "warn", "LangSmith has 31 projects, too many", "`projects`");
}

#[tokio::test]
async fn a_model_that_answers_badly_is_only_a_warning() {
    let model = Double::start(OpenAi::that([Conduct::Says("Certainly!")])).await;
    assert_says(&doctor(&format!("[models.default]\n{}", model.settings())), "warn", "not usably", "stronger model");
}

#[test]
fn faults_in_files() {
    let run = doctor("database = 'sqlite://absent/racemark.db'\nmanifest = 'absent.toml'");
    assert_says(&run, "FAIL", "absent/racemark.db cannot be created", "its folder exists");
    assert_says(&run, "FAIL", "absent.toml: cannot be read", "");
    assert_says(&doctor("database = 'sqlite://racemark.toml'"), "FAIL", "cannot be opened", "change `database`");

    let run = doctor("lisen = ':80'");
    assert!(run.code == 2 && run.stderr.contains("unknown key `lisen`"), "{}", run.stderr);
}

#[tokio::test]
async fn a_key_that_reads_is_not_enough() {
    use crate::serve::doubles::datadog::Datadog;

    let sink = |settings: String| doctor(&format!("[sinks.notes]\n{settings}"));
    let incident_io = Double::start(IncidentIo { is_read_only: true, ..IncidentIo::default() }).await;
    assert_says(&sink(incident_io.settings()), "FAIL", "lacks the role incident_editor", "edit incidents");

    let datadog = Double::start(Datadog { cannot_read_incidents: true, ..Datadog::default() }).await;
    assert_says(&sink(datadog.settings()), "FAIL", "answered 403", "`incident_read`");

    let pagerduty = Double::start(PagerDuty::default()).await;
    assert_says(&sink(pagerduty.settings().replace("bot@", "ot@")), "FAIL", "has no user ot@", "`from`");

    let grafana = Double::start(Grafana::default()).await;
    let on_dashboard = |uid| sink(format!("{}dashboard_uid = '{uid}'", grafana.settings()));
    assert_says(&on_dashboard("deleted"), "FAIL", "Invalid dashboard UID", "`dashboard_uid`");
    assert_says(&on_dashboard(DASHBOARD), "ok", "accepts the credentials", "not tried: adding an annotation");
}
