//! Flat records: the names and values of their fields, tables of them, and the logs around them.

use racemark::report::{GapKind, Verdict};
use racemark::{Manifest, Recording, Report};
use serde_json::{Value, json};

use super::{calls, fields, lines, report};
use crate::analysis::support::options;

const TABLE: &str = include_str!("../../../fixtures/saved/calls.csv");
const LOG: &str = include_str!("../../../fixtures/saved/tool_name.jsonl");
const STALE: &str = include_str!("../../../fixtures/saved/stale.jsonl");
const THE_RACE: &str = "HIGH: lost update on inventory/SKU-42 (proven)";

fn titles(report: &Report) -> Vec<String> {
    report.findings.iter().map(|finding| finding.title()).collect()
}

/// The kinds of gap that bear on the verdict.
fn doubts(report: &Report) -> Vec<GapKind> {
    report.coverage.gaps.iter().filter(|gap| gap.inconclusive).map(|gap| gap.kind).collect()
}

#[track_caller]
fn assert_is_the_race(document: &str) {
    let report = report(document, "");
    assert_eq!((titles(&report), doubts(&report)), (vec![THE_RACE.to_owned()], vec![]), "{document}");
}

fn each_call(change: impl Fn(Value) -> String) -> String {
    LOG.lines().map(|line| change(serde_json::from_str(line).expect("a call")) + "\n").collect()
}

fn untimed(mut call: Value) -> Value {
    call.as_object_mut().expect("a call").retain(|key, _| key != "start" && key != "end");
    call
}

fn table_with(separator: u8) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(TABLE.as_bytes()).records() {
        writer.write_record(&row.expect("a row")).expect("memory takes it");
    }
    String::from_utf8(writer.into_inner().expect("memory takes it")).expect("UTF-8")
}

#[test]
fn a_table_however_it_is_laid_out() {
    for separator in *b",\t;|" {
        assert_is_the_race(&table_with(separator));
    }
    assert_is_the_race(&format!("Calls of Monday,,,,,\n,,,,,\n{}\n,,,,,\n", TABLE.replace("\nb7", "\n\n,,,,,\nb7")));
    assert_is_the_race(&format!("sep=;\n{}", table_with(b';')));
    assert_is_the_race(
        &TABLE.replace("session,tool,args,result,start", "Session ID, Tool Name ,Arguments,OUTPUT,startedAt"),
    );
}

#[test]
fn flattened_columns_make_arguments_and_results() {
    let table = "tool,args.sku,args.to.city,result.count,is_error\nget_stock,007,Oslo,5,FALSE\nget_stock,008,,,TRUE\n";
    assert_eq!(
        fields(&calls(table), &["args", "result", "error"]),
        json!([[{"sku": "007", "to": {"city": "Oslo"}}, {"count": "5"}, null], [{"sku": "008"}, null, "is_error true"]])
    );
}

#[test]
fn a_row_that_does_not_fit_its_header_is_not_guessed_at() {
    for row in ["c3,update_inventory_count", "c3,update_inventory_count,{\"sku\": \"S\", \"count\": 1},{},1,2"] {
        let report = report(format!("{TABLE}{row}"), "");
        assert_eq!((titles(&report), doubts(&report)), (vec![THE_RACE.to_owned()], vec![GapKind::UnreadableSpan]));
        assert!(report.coverage.gaps[0].examples[0].starts_with("line 6: the row has"), "{:?}", report.coverage.gaps);
    }
}

#[test]
fn changes_in_a_table() {
    let table =
        "Till export\nResource;Changed At;Changed By;New Value\ninventory/SKU-42;2026-03-02T10:05:00Z;till;95\n";
    let mut recording = Recording::read(STALE.as_bytes()).unwrap();
    recording.merge(Recording::read_changes(table.as_bytes()).unwrap());
    let report = racemark::analyze(&recording.into_history(), &Manifest::default(), &options());
    assert_eq!((titles(&report), report.coverage.gaps.len()), (vec![THE_RACE.to_owned()], 0));
    assert!(report.findings[0].summary.starts_with("An outside change by till set the count to 95"), "{report:?}");
}

#[test]
fn a_change_in_full_width_digits_is_a_number() {
    let findings = |value: &str| {
        let mut recording = Recording::read(STALE.as_bytes()).unwrap();
        let table = format!("resource,time,value\ninventory/SKU-42,2026-03-02T10:05:00Z,{value}");
        recording.merge(Recording::read_changes(table.as_bytes()).unwrap());
        let report = racemark::analyze(&recording.into_history(), &Manifest::default(), &options());
        Vec::from_iter(report.findings.into_iter().map(|finding| finding.summary))
    };
    assert_eq!([findings("９５"), findings("１００")], [findings("95"), findings("100")]);
}

#[test]
fn a_number_as_a_spreadsheet_shows_it_is_not_taken_for_another_value() {
    let read =
        |value| Recording::read_changes(format!("resource;time;value\nk/x;2026-03-02T10:05:00Z;{value}").as_bytes());
    for value in ["1,093", "1,093.25", "1093,25", "1 093,25", "1.093,25", "1.09325E+03"] {
        let refusal = read(value).unwrap_err().to_string();
        assert!(refusal.starts_with(&format!("line 2: \"value\" is {value}, whose separators")), "{refusal}");
    }
    assert!(["1093.25", "10.100.100.100", "red, green"].into_iter().all(|value| read(value).is_ok()));
}

#[test]
fn a_call_takes_its_time_from_the_log_around_it() {
    let start = |call: &Value| call["start"].as_str().unwrap().to_owned();
    assert_is_the_race(&each_call(|call| format!("[{}] [main] INFO {} (3 ms)", start(&call), untimed(call))));
    assert_is_the_race(&each_call(|call| {
        json!({"ts": start(&call), "msg": format!("ran {}", untimed(call))}).to_string()
    }));
    assert_is_the_race(&each_call(|call| json!({"@timestamp": start(&call), "fields": untimed(call)}).to_string()));
}

#[test]
fn a_call_that_python_printed() {
    assert_is_the_race(&LOG.replace('"', "'").replace("true", "True"));
    assert_is_the_race(&each_call(|call| format!("INFO:agent:{}", call.to_string().replace('"', "'"))));
}

#[test]
fn what_may_have_been_a_call_is_not_called_clean() {
    let verdict = |line: &str| report(format!("{}\n{line}", LOG.lines().next().unwrap()), "").verdict;
    for line in [
        r#"{"tool":"set_stock","start":"2026-03-02T10:00:01Z","end":"2026-03-02T10:00:00Z"}"#,
        r#"{"tool":"set_stock","start":"yesterday"}"#,
        r#"{"tool":"get_stock","args":{"sku":"S"},"start":0}"#,
        r#"{"what":"set_stock","args":{"sku":"S"},"result":{"ok":true}}"#,
        r#"_stock", "args": {"sku": "S"}}"#,
        r#"{"log":"{\"tool\": \"set_st"}"#,
        r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"a","spanId":"b","name":"execute_tool set_stock",
            "startTimeUnixNano":"0","endTimeUnixNano":"5"}]}]}]}"#,
    ] {
        assert_eq!(verdict(line), Verdict::Inconclusive, "{line}");
    }
    for line in
        ["INFO not valid JSON", r#"{"log":"Listening\n"}"#, r#"{"time":"2026-03-02T10:00:00Z","msg":"x","error":"y"}"#]
    {
        assert_eq!(verdict(line), Verdict::Clean, "{line}");
    }
}

#[test]
fn a_field_that_looks_as_if_it_matters_is_named() {
    for (known, unknown) in [("session", "convId"), ("start", "when"), ("args", "call_params"), ("result", "reply")] {
        let report = report(LOG.replace(&format!("\"{known}\""), &format!("\"{unknown}\"")), "");
        let gap = report.coverage.gaps.iter().find(|gap| gap.kind == GapKind::UnknownField).unwrap();
        assert_eq!(gap.examples, [format!("\"{unknown}\" is not a known field; if it means \"{known}\", rename it")]);
        assert!(gap.inconclusive);
    }
    assert_eq!(
        doubts(&report(LOG.replace("\"args\"", "\"status\": \"queued\", \"args\""), "")),
        [GapKind::UnknownField]
    );
    assert_is_the_race(&LOG.replace("\"args\"", "\"user_id\": 7, \"input_tokens\": 90, \"args\""));
}

#[test]
fn the_ways_to_say_that_a_call_failed() {
    for (said, error) in [
        (json!({"status": "FAILED"}), json!("status failed")),
        (json!({"success": false, "result": "timed out"}), json!("success false: timed out")),
        (json!({"isError": 1}), json!("isError 1")),
        (json!({"status_code": 409}), json!("status_code 409")),
        (json!({"error": true, "error_message": "No stock"}), json!("No stock")),
        (json!({"status": 200, "success": "True", "error": "null"}), Value::Null),
    ] {
        let mut call = said.clone();
        call["tool"] = "set_stock".into();
        assert_eq!(calls(call.to_string())[0]["error"], error, "{said}");
    }
}

#[test]
fn small_times_whose_name_has_their_unit_are_in_no_doubt() {
    let log = include_str!("../../../fixtures/saved/rel-ms.jsonl").replace("start", "start_ms").replace("end", "endMs");
    assert_eq!(report(&log, "").verdict, Verdict::Clean);
    assert_eq!(calls(log)[1]["end"], "1970-01-01T00:00:01.240Z");
}

#[test]
fn an_export_gives_the_findings_that_it_was_made_for_and_no_others() {
    let write = |id: &str, (start, end): (u32, u32), kind: &str| {
        json!({
            "id": id, "session": id, "tool": "update_stock", "args": {"sku": "S", "count": start},
            "start": 1_772_445_600 + start, "end": 1_772_445_600 + end,
            "evidence_for": [{"finding_id": "f1", "kind": kind}],
        })
    };
    let kinds = |export: String, manifest: &str| {
        Vec::from_iter(report(export, manifest).findings.iter().map(|finding| finding.kind.name()))
    };
    let manifest = r#"tools.update_stock = { op = "update", resource = "stock/{args.sku}", value = "args.count" }"#;
    let for_another_finding = write("c", (50, 51), "stale_write");
    let export = lines([write("a", (0, 9), "write_write"), write("b", (1, 8), "write_write"), for_another_finding]);
    assert_eq!(kinds(export, manifest), ["write_write"]);
    assert_eq!(kinds(lines([write("a", (0, 1), "write_without_read")]), ""), ["write_without_read"]);
}

/// The race, with these fields added to each call.
fn with(added: &Value) -> String {
    each_call(|mut call| {
        call.as_object_mut().expect("a call").extend(added.as_object().expect("fields").clone());
        call.to_string()
    })
}

/// The race, with each call's session put elsewhere.
fn with_session(place: impl Fn(Value) -> Value) -> String {
    each_call(|mut call| {
        let placed = place(call["session"].take());
        let fields = call.as_object_mut().expect("a call");
        fields.retain(|key, _| key != "session");
        fields.extend(placed.as_object().expect("fields").clone());
        call.to_string()
    })
}

#[test]
fn an_error_field_that_says_there_was_none_fails_no_call() {
    for said in [
        json!({"error_code": 200}),
        json!({"error_code": "ERROR_SUCCESS", "error_message": "The operation completed successfully."}),
        json!({"error_message": "Success"}),
        json!({"error_type": "NoneType"}),
        json!({"error": "No error"}),
        json!({"error": {"code": 0}}),
        json!({"error": {"code": 200, "message": "OK", "details": []}}),
        json!({"exception": "NoneType: None\n"}),
        json!({"exit_code": 0}),
    ] {
        assert_is_the_race(&with(&said));
        assert_is_the_race(&LOG.replace(r#"{"ok": true}"#, &said.to_string()));
    }
}

#[test]
fn any_field_that_says_a_call_failed_is_heard() {
    for said in [
        json!({"error_message": "none", "error_code": 500}),
        json!({"error": {"code": 0, "message": "No stock"}}),
        json!({"error": "no success"}),
        json!({"error": "'NoneType' object has no attribute 'id'"}),
        json!({"error_code": -200}),
        json!({"status": "completed", "http_status": 500}),
        json!({"exit_code": 1}),
    ] {
        assert!(calls(with(&said))[3]["error"].is_string(), "{said}");
        assert_eq!(titles(&report(with(&said), "")), [""; 0], "{said}");
    }
}

#[test]
fn an_error_beside_a_good_result_is_in_doubt() {
    assert_eq!(
        doubts(&report(with(&json!({"error_message": "alles gut", "result": {"count": 1}})), "")),
        [GapKind::UnknownField]
    );
    let last_alone = LOG.replace("97}", "97}, \"error_message\": \"saved\"");
    assert_eq!(doubts(&report(last_alone, "")), [GapKind::UnknownField]);
    let failed = with(&json!({"error_message": "No stock", "result": {"ok": false}}));
    assert_eq!(report(failed, "").verdict, Verdict::Clean);
}

#[test]
fn a_name_with_two_usual_meanings_is_not_read() {
    assert_is_the_race(&with(&json!({"turn_id": 1})));
    let chained =
        LOG.lines().zip(1..).map(|(line, id)| format!("{{\"id\":{id},\"parent_id\":{},{}\n", id - 1, &line[1..]));
    assert_is_the_race(&chained.collect::<String>());
}

#[test]
fn an_environment_is_one_however_it_is_spelled() {
    let log = |other: &str| {
        with_session(|session| json!({"env": if session == "a1" { "prod" } else { other }, "session": session}))
    };
    ["Production", "PRD"].map(log).iter().for_each(|log| assert_is_the_race(log));
    assert!(!titles(&report(log("prod-canary"), "")).contains(&THE_RACE.to_owned()));
}

#[test]
fn an_env_that_may_mean_something_else_splits_no_resource_in_silence() {
    let doubts_with = |name: &str, [first, second]: [&str; 2]| {
        let place = |session: Value| json!({name: if session == "a1" { first } else { second }, "session": session});
        doubts(&report(with_session(place), ""))
    };
    assert_eq!(doubts_with("env", ["py311", "py312"]), [GapKind::UnknownField]);
    assert_eq!(doubts_with("ENV", ["prod", "sandbox-7"]), [GapKind::UnknownField]);
    assert_eq!(doubts_with("env", ["py311", "PY311"]), []);
    assert_eq!(doubts_with("env", ["prod-eu", "staging"]), []);
    assert_eq!(doubts_with("environment", ["blue", "green"]), []);
}

#[test]
fn a_write_from_another_agents_read_is_not_called_clean() {
    let with_agents = |log: &str, agents: &[&str]| {
        let named = log.lines().zip(agents).map(|(line, agent)| format!("{{\"agent_id\":\"{agent}\",{}\n", &line[1..]));
        report(named.collect::<String>(), "")
    };
    let (fresh, handed_over) = (["1", "2", "3", "4"], ["planner", "clerk", "clerk", "writer"]);
    for report in [
        with_agents(LOG, &fresh),
        with_agents(LOG, &handed_over),
        with_agents(&with_session(|_| json!({})), &fresh),
        with_agents(STALE, &fresh),
    ] {
        assert_eq!(doubts(&report), [GapKind::NoSession], "{report:?}");
    }
    let in_turn = LOG.replace("a1", "b7").lines().skip(1).take(2).collect::<Vec<_>>().join("\n");
    let twice =
        format!("{in_turn}\n{}", in_turn.replace("T10", "T11").replace(": 95}", ": 90}").replace(": 100}", ": 95}"));
    assert_eq!(with_agents(&twice, &["planner", "first", "planner", "second"]).verdict, Verdict::Clean);
}

#[test]
fn a_key_with_no_name_gives_the_race_or_a_gap() {
    for log in
        [LOG.replace(r#"{"sku": "SKU-42"}"#, r#""SKU-42""#), TABLE.replace(r#""{""sku"": ""SKU-42""}""#, "SKU-42")]
    {
        assert!(log != LOG && log != TABLE);
        let report = report(log, "");
        assert!(titles(&report) == [THE_RACE] || doubts(&report) == [GapKind::NoResource], "{report:?}");
    }
}

#[test]
fn a_session_is_found_inside_whatever_holds_it() {
    for holder in ["metadata", "context", "extra", "attributes"] {
        assert_is_the_race(&with_session(|session| json!({holder: {"session_id": session}})));
    }
    assert_is_the_race(&with_session(|session| json!({"config": {"configurable": {"thread_id": session}}})));
    assert_is_the_race(&with_session(|session| json!({"thread_id": 1, "attributes": {"session.id": session}})));
    assert_is_the_race(&with_session(|session| json!({"session": {"id": session}})));
    assert_is_the_race(&TABLE.replace("session,", "metadata.session_id,"));
}

#[test]
fn a_field_that_alternates_within_one_session_is_named() {
    for beside in ["agent", "thread_id", "session", "level"] {
        for name in ["user", "actor", "job", "task", "run_id"] {
            let report = report(with_session(|session| json!({beside: "main", name: session})), "");
            let mut examples = report.coverage.gaps.iter().filter(|gap| gap.inconclusive).flat_map(|gap| &gap.examples);
            assert!(examples.any(|it| it.starts_with(&format!("\"{name}\" "))), "{name} beside {beside}");
        }
    }
    let runs_in_turn = with(&json!({"session": "s", "run_id": 1}))
        + &with(&json!({"session": "s", "run_id": 2})).replace("T10", "T11").replace("SKU-42", "SKU-43");
    assert_eq!(doubts(&report(runs_in_turn, "")), []);
}

#[test]
fn calls_with_no_session_are_clean_only_if_two_agents_could_not_have_lost_an_update() {
    for unnamed in [json!({}), json!({"agent": "clerk"})] {
        let report = report(with_session(|_| unnamed.clone()), "");
        assert_eq!(doubts(&report), [GapKind::NoSession]);
    }
    let read = |count: u32| json!({"tool": "get_stock", "args": {"sku": "S"}, "result": {"count": count}});
    let write = |count: u32| json!({"tool": "set_stock", "args": {"sku": "S", "count": count}, "result": "ok"});
    let verdict = |calls: &[Value]| report(lines(calls.to_vec()), "").verdict;
    assert_eq!(verdict(&[read(9), write(8), read(8), write(7), read(7)]), Verdict::Clean);
    assert_eq!(verdict(&[read(9), read(9), write(8), read(8), write(7)]), Verdict::Inconclusive);
}

#[test]
fn pythons_arguments_are_read_by_position_and_by_name() {
    for empty in ["[]", "\"()\"", "null"] {
        assert_is_the_race(&LOG.replace("\"args\":", &format!("\"args\": {empty}, \"kwargs\":")));
    }
    let call = json!({"tool": "set_stock", "args": ["S"], "kwargs": {"count": 1}});
    assert_eq!(calls(call.to_string())[0]["args"], json!({"arg0": "S", "count": 1}));
}

#[test]
fn a_calls_start_and_its_end_are_one_call() {
    let whole = fields(&calls(LOG), &["session", "tool", "args", "result", "start", "end"]);
    for left_out in [&[][..], &["args"], &["event"], &["call_id"], &["call_id", "args"]] {
        let log = each_call(|call| {
            let mut start = json!({"event": "tool_start", "call_id": call["start"], "ts": call["start"],
                                   "session": call["session"], "tool": call["tool_name"], "args": call["args"]});
            start.as_object_mut().unwrap().retain(|key, _| key == "args" || !left_out.contains(&&**key));
            let mut end = start.clone();
            (end["event"], end["ts"], end["result"]) = ("tool_end".into(), call["end"].clone(), call["result"].clone());
            end.as_object_mut().unwrap().retain(|key, _| !left_out.contains(&&**key));
            format!("{start}\n{end}")
        });
        for log in [log.lines().rev().collect::<Vec<_>>().join("\n"), log] {
            assert_eq!(fields(&calls(&log), &["session", "tool", "args", "result", "start", "end"]), whole, "{log}");
        }
    }
}

#[test]
fn a_start_with_no_end_never_ended() {
    let line = |event: &str, id: u32, second: u32| json!({"event": event, "id": id, "tool": "t", "ts": 1_772_445_600 + second});
    let read = calls(lines([line("tool_start", 1, 0), line("tool_end", 1, 1), line("tool_start", 2, 2)]));
    assert_eq!(fields(&read, &["id", "end"]), json!([["1", "2026-03-02T10:00:01Z"], ["2", null]]));
}

#[test]
fn a_date_and_a_time_of_day_in_columns_of_their_own() {
    let table = TABLE
        .replace("start,end", "Date,Time,End")
        .replace("Z,2026-03-02T", "Z,")
        .replace("2026-03-02T", "2026-03-02,");
    assert_eq!(calls(&table), calls(TABLE));
    assert_eq!(
        calls(TABLE.replace("start,end", "start_date,start_time,end_date,end_time").replace("02T", "02,")),
        calls(TABLE)
    );
    assert!(
        super::refusal(table.replace("2026-03-02", "03/02/2026")).contains("\"Date\" and \"End\" are 03/02/2026 10:00")
    );
}

#[test]
fn a_tools_name_and_arguments_in_an_object_of_their_own() {
    for key in ["function", "tool"] {
        assert_is_the_race(&each_call(|call| {
            json!({key: {"name": call["tool_name"], "arguments": call["args"].to_string()}, "type": "function",
                   "session": call["session"], "result": call["result"], "start": call["start"]})
            .to_string()
        }));
    }
}
