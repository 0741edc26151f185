//! The edges of the rules: what is proven, what is only possible, and what is passed over.

use racemark::report::{GapKind, RaceType, Safeguard, Verdict};
use racemark::{Manifest, Recording, Report};
use serde_json::{Value, json};

use super::support::{options, report};

const MANIFEST: &str = r#"
    tools.get = { op = "read", resource = "k/{args.k}", value = "result.v", version = "result.ver" }
    tools.all = { op = "list", resource = "k/*" }
    tools.set = { op = "update", resource = "k/{args.k}", value = "args.v" }
    tools.set_other = { op = "update", resource = "k/{args.k}", value = "args.w" }
    tools.put = { op = "update", resource = "k/{args.k}", value = "args.v", blind = true }
    tools.cas = { op = "update", resource = "k/{args.k}", value = "args.v", version = "args.ver" }
    tools.add = { op = "update", resource = "k/{args.k}", delta = "args.d" }
    tools.edit = { op = "update", resource = "k/{args.k}", value = "args.new_text" }
    tools.create = { op = "create", resource = "k/{args.k}" }
    tools.open = { op = "create", resource = "k/{result.id}" }
    tools.rm = { op = "delete", resource = "k/{args.k}" }
    tools.pay = { op = "send", resource = "pay/{args.k}" }
    tools.refund = { op = "send", resource = "refunds/{args.id}", undoes = "pay" }
    tools.task = { op = "none" }
"#;

const MIDNIGHT: f64 = 1_772_409_600.0;

/// A history with one call a line: `SESSION START-END TOOL {ARGS}`, then `=> RESULT` or `!! ERROR`, then `@ {MORE}`.
/// Times are seconds, and the key is `x` unless the arguments have another.
fn history(script: &str) -> String {
    let call = |line: &str| {
        let (line, more) = line.split_once(" @ ").unwrap_or((line, "{}"));
        let (line, error) = line.split_once(" !! ").unwrap_or((line, ""));
        let (line, result) = line
            .split_once(" => ")
            .unwrap_or((line, if error.is_empty() && !line.contains("-null ") { "{}" } else { "null" }));
        let words: Vec<&str> = line.splitn(4, ' ').collect();
        let parse = |text: &str| serde_json::from_str::<Value>(text).expect("the script holds JSON");
        let (start, end) = words[1].split_once('-').expect("the script holds times");
        let mut args = parse(words.get(3).unwrap_or(&"{}"));
        args["k"] = args.get("k").cloned().unwrap_or_else(|| "x".into());
        let time = |seconds: &str| parse(seconds).as_f64().map(|seconds| MIDNIGHT + seconds);
        let mut call = json!({"session": words[0], "start": time(start), "end": time(end), "tool": words[2], "args": args, "result": parse(result), "error": error});
        for (key, value) in parse(more).as_object().into_iter().flatten() {
            call[key] = value.clone();
        }
        format!("{call}\n")
    };
    script.lines().map(str::trim).filter(|line| !line.is_empty()).map(call).collect()
}

fn analyse(script: &str) -> Report {
    report(history(script), MANIFEST)
}

fn grades(report: &Report) -> Vec<String> {
    report
        .findings
        .iter()
        .map(|finding| format!("{} {} {}", finding.kind.name(), finding.severity, finding.evidence))
        .collect()
}

#[track_caller]
fn check(script: &str, expected: &[&str]) {
    assert_eq!(grades(&analyse(script)), expected);
}

const STORY: &str = r#"
    a 0-1 get => {"v":100,"ver":1}
    b 2-3 put {"v":95}
    a 600-601 set {"v":97}
"#;

#[test]
fn the_lost_update_is_told_with_values_times_and_who() {
    let report = analyse(STORY);
    let [finding] = &report.findings[..] else { panic!("one finding: {:?}", grades(&report)) };
    assert_eq!(finding.title(), "HIGH: lost update on k/x (proven)");
    assert_eq!(
        finding.summary,
        "Session b set the value to 95 at 00:00:02. Session a never saw that and wrote 97, from its read of 100, \
         10 minutes earlier. If it meant a change of -3, the value should be 92."
    );
    assert_eq!(json!(finding.related_kinds), json!(["stale_write"]));
    assert_eq!((finding.race_type, finding.safeguards.version), (RaceType::WriteAfterRead, Safeguard::Unused));
    assert_eq!(json!(finding.serial_check), json!({"possible_results": ["97"], "observed": null, "intended": "92"}));
}

#[test]
fn a_finding_keeps_its_id_in_a_wider_window_and_its_fingerprint_on_another_key() {
    let ids = |script: &str| {
        analyse(script).findings.iter().map(|f| (f.finding_id.clone(), f.fingerprint.clone())).next().unwrap()
    };
    let original = ids(STORY);
    assert_eq!(ids(&format!("c 0-1 get {{\"k\":\"y\"}}\n{STORY}\nc 700-701 get => {{\"v\":97}}")), original);

    let elsewhere = &report(history(STORY).replace("\"x\"", "\"y\""), MANIFEST).findings[0];
    assert_ne!(elsewhere.finding_id, original.0);
    assert_eq!(elsewhere.fingerprint, original.1);
}

#[test]
fn a_lost_update_is_only_possible_where_the_calls_leave_doubt() {
    let possible = &["lost_update MEDIUM possible"];
    // Two sales of 3, or one sale recorded twice.
    check("a 0-1 get => {\"v\":100}\nb 2-3 put {\"v\":97}\na 4-5 set {\"v\":97}", possible);
    check("a 0-1 get => {\"v\":100}\nb 2-3 put {\"v\":95} !! timed out\na 4-5 set {\"v\":97}", possible);
    // The blind write may have landed last, which is a serial order.
    check("a 0-1 get => {\"v\":100}\nb 2-5 put {\"v\":95}\na 3-6 set {\"v\":97}", possible);
    // The delta may have put 100 back first.
    check("a 0-1 get => {\"v\":100}\nb 2-3 put {\"v\":97}\nc 4-7 add {\"d\":3}\na 5-6 set {\"v\":98}", possible);
    // The list may have shown the new value.
    check("a 0-1 get => {\"v\":100}\nb 2-3 put {\"v\":95}\na 4-5 all\na 6-7 set {\"v\":92}", possible);
}

#[test]
fn overlapping_writes_prove_nothing_if_a_third_could_have_made_them_serial() {
    // a wrote 97, c put 100 back, and b read that.
    let restored = r#"
        a 0-1 get => {"v":100}
        a 2-9 set {"v":97}
        c 3-4 put {"v":100}
        b 5-6 get => {"v":100}
        b 7-8 set {"v":95}
    "#;
    check(restored, &["lost_update HIGH possible"]);
    let same_anyway = "a 0-1 get => {\"v\":100}\nb 2-3 put {\"v\":93}\nc 4-7 put {\"v\":98}\na 5-6 set {\"v\":98}";
    check(same_anyway, &["lost_update MEDIUM possible"]);
}

#[test]
fn a_later_read_settles_which_overlapping_write_won() {
    let overlap = "a 0-1 get => {\"v\":100}\nb 2-5 put {\"v\":95}\na 3-6 set {\"v\":97}\n";
    check(&format!("{overlap}c 7-8 get => {{\"v\":97}}"), &["lost_update HIGH proven"]);
    check(&format!("{overlap}c 7-8 get => {{\"v\":95}}"), &["write_write MEDIUM possible"]);
}

#[test]
fn within_one_turn_only_a_win_of_the_first_is_proven() {
    let turn = r#"
        a 0-1 get => {"v":100}
        a 2-5 set {"v":97} @ {"turn":"t"}
        a 2-4 set {"v":92} @ {"turn":"t"}
    "#;
    check(&format!("{turn}a 7-8 get => {{\"v\":97}}"), &["lost_update HIGH proven"]);
    check(&format!("{turn}a 7-8 get => {{\"v\":92}}"), &["lost_update MEDIUM possible"]);
}

#[test]
fn a_sub_agent_starts_from_its_parents_read_and_may_report_back() {
    let delegation = r#"
        a 0-1 get => {"v":100}
        a 2-5 task @ {"id":"t"}
        a 3-4 set {"v":95} @ {"parent":"t"}
    "#;
    check(delegation, &[]);
    check(&format!("{delegation}a 6-7 set {{\"v\":92}}"), &["lost_update MEDIUM possible"]);
    let successor = "a 6-9 task {\"n\":2} @ {\"id\":\"u\"}\na 7-8 set {\"v\":92} @ {\"parent\":\"u\"}";
    check(&format!("{delegation}{successor}"), &["lost_update MEDIUM possible"]);
}

#[test]
fn an_outside_change_turns_a_stale_write_into_a_proven_loss() {
    let calls = history("a 0-1 get => {\"v\":100}\na 600-601 set {\"v\":97}");
    assert_eq!(grades(&report(&calls, MANIFEST)), ["stale_write MEDIUM possible"]);

    let mut recording = Recording::read(calls.as_bytes()).unwrap();
    recording.merge(
        Recording::read_changes(br#"{"resource":"k/x","time":1772409900,"actor":"till","value":"95"}"#).unwrap(),
    );
    let report = racemark::analyze(&recording.into_history(), &Manifest::parse(MANIFEST).unwrap(), &options());
    assert_eq!(grades(&report), ["lost_update HIGH proven"]);
    assert!(report.findings[0].summary.starts_with("An outside change by till set the value to 95 at 00:05:00."));
    assert_eq!(report.findings[0].observed_behavior.matches("outside change").count(), 1);
    assert_eq!((report.summary.total_tool_calls_reviewed, report.trace_ids.len()), (2, 1));
}

#[test]
fn what_was_put_back_or_carried_along_is_not_lost() {
    check("a 0-1 get => {\"v\":100}\nb 2-3 add {\"d\":5}\nb 4-5 add {\"d\":-5}\na 6-7 set {\"v\":97}", &[]);
    check("a 0-1 get => {\"v\":\"new\"}\nb 2-3 put {\"v\":\"paid\"}\na 4-5 set {\"v\":\"paid\"}", &[]);
}

#[test]
fn overlapping_writes_of_different_fields_are_low() {
    let writes = "a 0-1 get => {\"v\":1}\nb 0-1 get => {\"v\":1}\nb 2-5 set_other {\"w\":2}\na 3-6 set {\"v\":3}";
    check(writes, &["lost_update LOW possible"]);
}

#[test]
fn a_further_argument_of_each_write_hides_no_loss() {
    let manifest = MANIFEST.replace("value = \"args.v\" }", r#"value = ["args.v", "args.note", "args.bin"] }"#);
    let script = r#"
        a 0-1 get => {"v":100}
        b 0-1 get => {"v":100}
        b 2-3 set {"v":95,"note":"sold five"}
        a 4-5 set {"v":97,"bin":"B2"}
    "#;
    assert_eq!(grades(&report(history(script), &manifest)), ["lost_update HIGH proven"]);
}

#[test]
fn the_right_value_counts_every_write() {
    let intended = |script: &str| analyse(script).findings[0].serial_check.clone().and_then(|check| check.intended);
    let tills = r#"
        a 0-1 get => {"v":100}
        b 0-1 get => {"v":100}
        c 0-1 get => {"v":100}
        a 2-3 set {"v":90}
        b 4-5 set {"v":80}
        c 6-7 set {"v":70}
    "#;
    assert_eq!(intended(tills).as_deref(), Some("40"));
    let credits = r#"
        a 0-1 get => {"v":1000}
        b 0-1 get => {"v":1000}
        a 2-3 set {"v":1250}
        b 4-5 set {"v":600}
        c 6-7 get => {"v":600}
        c 8-9 set {"v":630}
    "#;
    assert_eq!(intended(credits).as_deref(), Some("880"));
    assert_eq!(intended(&format!("{credits}d 10-11 put {{\"v\":5}}")), None);
}

#[test]
fn a_write_with_no_recorded_result_proves_nothing_until_a_read_shows_it() {
    let silent = STORY.replace("{\"v\":97}", "{\"v\":97} => null");
    check(&silent, &["lost_update HIGH possible"]);
    check(&format!("{silent}c 700-701 get => {{\"v\":97}}"), &["lost_update HIGH proven"]);
    check(&STORY.replace("{\"v\":97}", "{\"v\":97} => \"\""), &["lost_update HIGH proven"]);
}

#[test]
fn a_finding_says_what_it_assumes() {
    assert_eq!(
        analyse(STORY).findings[0].assumptions,
        [
            "get reads k/* (declared in the manifest)",
            "put replaces `v` of k/* (declared in the manifest)",
            "set replaces `v` of k/* (declared in the manifest)"
        ]
    );
}

#[test]
fn clocks_of_two_hosts_prove_nothing_within_their_tolerance() {
    let writes = |start: &str, host: &str| {
        format!("a 1-2 put {{\"v\":1}} @ {{\"host\":\"h1\"}}\nb {start}-3 put {{\"v\":2}} @ {{\"host\":\"{host}\"}}")
    };
    check(&writes("1.997", "h2"), &[]);
    check(&writes("1.997", "h1"), &["write_write MEDIUM possible"]);
    check(&writes("1.990", "h2"), &["write_write MEDIUM possible"]);
}

#[test]
fn environments_never_meet() {
    check("a 1-3 put {\"v\":1} @ {\"environment\":\"prod\"}\nb 2-4 put {\"v\":2} @ {\"environment\":\"staging\"}", &[]);
}

#[test]
fn without_times_only_order_within_a_session_is_known() {
    let untimed = |script: &str| {
        let strip = |line: &str| {
            let mut call: Value = serde_json::from_str(line).unwrap();
            call.as_object_mut().unwrap().retain(|key, _| key != "start" && key != "end");
            format!("{call}\n")
        };
        report(history(script).lines().map(strip).collect::<String>(), MANIFEST)
    };
    let across_sessions = untimed(STORY);
    assert_eq!(
        (across_sessions.verdict, across_sessions.coverage.gaps[0].kind),
        (Verdict::Inconclusive, GapKind::NoTimes)
    );
    assert_eq!(grades(&untimed("a 0-0 set {\"v\":1}\na 0-0 get => {\"v\":1}")), ["write_without_read MEDIUM possible"]);
}

#[test]
fn a_call_that_never_ended_overlaps_until_its_agent_moves_on() {
    let hung = "a 1-null put {\"v\":1}\nb 8-9 put {\"v\":2}\n";
    check(hung, &["write_write MEDIUM possible"]);
    check(&format!("{hung}a 3-4 task"), &[]);
}

#[test]
fn a_thousand_writers_are_one_finding_with_a_small_witness() {
    let writer = |n: usize| format!("s{n} 0-1 get => {{\"v\":0}}\ns{n} 2-{} set {{\"v\":{}}}\n", 3 + n % 7, n + 1);
    let report = analyse(&(0..1000).map(writer).collect::<String>());
    assert_eq!(grades(&report), ["lost_update HIGH proven"]);
    assert_eq!((report.findings[0].tool_calls_involved.len(), report.findings[0].further_mutations), (4, 998));
}

#[test]
fn a_lost_edit_needs_a_read_that_nothing_disturbed() {
    let edits = r#"
        a 0-1 get => {"v":"a b"}
        a 2-4 edit {"old_text":"a","new_text":"P"} @ {"turn":"t"}
        a 2-5 edit {"old_text":"b","new_text":"Q"} @ {"turn":"t"}
    "#;
    check(&format!("{edits}a 6-8 get => {{\"v\":\"a Q\"}}"), &["lost_update HIGH proven"]);
    check(
        &format!("{edits}a 6-8 get => {{\"v\":\"a Q\"}} @ {{\"cut\":[\"result\"]}}"),
        &["write_write MEDIUM possible"],
    );
    let disturbed = analyse(&format!("{edits}a 6-8 get => {{\"v\":\"a Q\"}}\nb 7-9 put {{\"v\":\"a Q\"}}"));
    assert_eq!(grades(&disturbed), ["write_write MEDIUM possible", "read_write MEDIUM possible"]);
}

#[test]
fn a_read_during_a_write_is_as_grave_as_what_relies_on_it() {
    let overlap = "b 0-1 get => {\"v\":1}\nb 2-5 cas {\"v\":2,\"ver\":1}\na 3-4 get => {\"v\":2}\n";
    check(overlap, &["read_write MEDIUM possible"]);
    check(&format!("{overlap}a 6-7 set {{\"v\":3}}"), &["read_write HIGH possible"]);
    check(&format!("{overlap}a 6-7 cas {{\"v\":3,\"ver\":2}}"), &["read_write LOW possible"]);
}

#[test]
fn a_list_races_only_with_a_write_issued_before_it() {
    check("a 1-3 put {\"v\":1} @ {\"turn\":\"t\"}\na 1-2 all @ {\"turn\":\"t\"}", &["read_write MEDIUM possible"]);
    check("a 1-2 all @ {\"turn\":\"t\"}\na 1-3 put {\"v\":1} @ {\"turn\":\"t\"}", &["concurrent_access LOW possible"]);
}

#[test]
fn every_dependent_pair_can_invert() {
    let turn = |first: &str, second: &str, then: &str| {
        format!(
            "a 0-1 get => {{\"v\":\"a\"}}\na 2-5 {first} @ {{\"turn\":\"t\"}}\na 2-4 {second} @ {{\"turn\":\"t\"}}\n{then}"
        )
    };
    let proven = &["order_inversion HIGH proven"];
    check(&turn("rm", "create {} !! already exists", ""), proven);
    check(&turn("rm", "put {\"v\":2}", "a 6-7 get {} !! not found"), proven);
    check(&turn("put {\"v\":2}", "rm", "a 6-7 all {} => [\"w\",\"x\"]"), proven);
    check(
        &turn(
            "edit {\"old_text\":\"a\",\"new_text\":\"P\"}",
            "edit {\"old_text\":\"P\",\"new_text\":\"Q\"} !! no match",
            "",
        ),
        proven,
    );
    check(&turn("put {\"v\":2} !! not found", "rm", ""), &["order_inversion MEDIUM possible"]);
    // `xy` is not `x`, and a record that is only marked as deleted is not the write come back.
    check(&turn("put {\"v\":2}", "rm", "a 6-7 all {} => [\"xy\"]"), &["lost_update MEDIUM possible"]);
    check(&turn("put {\"v\":2}", "rm", "a 6-7 get {} => {\"v\":\"deleted\"}"), &["lost_update MEDIUM possible"]);
}

#[test]
fn a_repeat_is_proven_by_two_ids_or_by_a_read_that_shows_both() {
    let proven = &["duplicate_effect HIGH proven"];
    check("a 0-1 pay {\"n\":5} => {\"id\":1}\nb 2-3 pay {\"n\":\"5\"} => {\"id\":2}", proven);
    check(
        "a 0-1 open {\"n\":5} !! HTTP 504\na 2-3 open {\"n\":5} => {\"id\":\"t2\"}\na 4-5 all {} => [{\"n\":5},{\"n\":5}]",
        proven,
    );
    check(
        "a 0-1 get => {\"v\":10}\na 2-3 add {\"d\":5} !! timeout\na 4-5 add {\"d\":5}\na 6-7 get => {\"v\":20}",
        proven,
    );
    let possible = &["duplicate_effect MEDIUM possible"];
    let retry = "a 0-1 open {\"n\":5} !! HTTP 504\na 2-3 open {\"n\":5} => {\"id\":\"t2\"}";
    check(retry, possible);
    check(&format!("{retry}\na 4-5 all {{}} => [{{\"n\":4}},{{\"n\":5}}]"), &[]);
    check("a 0-1 pay => {\"request_id\":1}\nb 2-3 pay => {\"request_id\":2}", possible);
}

#[test]
fn a_repeat_is_passed_over_when_undone_late_or_unknown() {
    check("a 0-1 pay => {\"id\":\"p1\"}\na 2-3 refund {\"id\":\"p1\",\"k\":\"-\"}\nb 4-5 pay => {\"id\":\"p2\"}", &[]);
    check("a 0-1 create\na 2-3 rm\na 4-5 create", &[]);
    check("a 0-1 pay => {\"id\":1}\nb 700-701 pay => {\"id\":2}", &[]);
    check("a 0-1 pay {\"to\":\"__REDACTED__\"} => {\"id\":1}\nb 2-3 pay {\"to\":\"__REDACTED__\"} => {\"id\":2}", &[]);
}

#[test]
fn a_refusal_that_is_not_followed_up_is_medium() {
    check("a 0-1 get => {\"v\":1}\na 2-3 cas {\"v\":2,\"ver\":1} !! HTTP 412", &["version_conflict MEDIUM possible"]);
}

#[test]
fn a_write_that_fails_on_the_others_lock_is_a_collision() {
    check("a 0-3 put {\"v\":1}\nb 1-2 put {\"v\":2} !! database is locked", &["write_write MEDIUM possible"]);
    check("a 0-3 put {\"v\":1}\nb 1-2 put {\"v\":2} !! not allowed", &["concurrent_access LOW possible"]);
}

#[test]
fn staleness_can_be_counted_in_turns() {
    let calls = history("a 0-1 get => {\"v\":1}\na 2-3 task\na 4-5 task {\"n\":2}\na 6-7 set {\"v\":2}");
    assert_eq!(grades(&report(&calls, &format!("staleness_turns = 2\n{MANIFEST}"))), ["stale_write MEDIUM possible"]);
    assert!(report(&calls, &format!("staleness_turns = 3\n{MANIFEST}")).no_findings);
}

#[test]
fn an_immutable_resource_is_never_reported() {
    assert!(report(history(STORY), &format!("resources.\"k/*\".immutable = true\n{MANIFEST}")).no_findings);
}

#[test]
fn what_could_not_be_seen_is_not_called_clean() {
    let verdict = |calls: &str| {
        let report = report(calls, MANIFEST);
        (report.verdict, report.coverage.gaps.first().map(|gap| gap.kind))
    };
    assert_eq!(verdict(r#"{"resourceSpans":[]}"#), (Verdict::Inconclusive, Some(GapKind::NoToolCalls)));
    assert_eq!(verdict(r#"{"tool":"set","start":1772409601}"#), (Verdict::Inconclusive, Some(GapKind::NoResource)));
    let unknown = r#"{"tool":"frobnicate","args":{"id":7},"start":1772409601}"#;
    assert_eq!(verdict(unknown), (Verdict::Clean, Some(GapKind::UnknownTool)));
    let twice = format!("{unknown}\n{}", unknown.replace("601", "602"));
    assert_eq!(verdict(&twice), (Verdict::Inconclusive, Some(GapKind::OpenCrossing)));
}

#[test]
fn a_relative_path_proves_nothing_once_its_shell_may_be_in_another_folder() {
    let evidence = |moves: [&str; 2]| {
        let calls = [
            ("a", moves[0], ""),
            ("b", moves[1], ""),
            ("a", "cat count.txt", "100"),
            ("b", "cat count.txt", "100"),
            ("a", "echo 95 > count.txt", ""),
            ("b", "echo 97 > count.txt", ""),
        ];
        let line = |((session, command, result), second): ((&str, &str, &str), u32)| {
            let args = serde_json::json!({ "command": command });
            serde_json::json!({ "session": session, "cwd": "/srv", "host": "h", "tool": "bash", "args": args, "result": result, "start_s": second })
                .to_string()
        };
        super::support::report(Vec::from_iter(calls.into_iter().zip(1..).map(line)).join("\n"), "").findings[0].evidence
    };
    assert_eq!(evidence(["pwd", "pwd"]), racemark::report::Evidence::Proven);
    assert_eq!(evidence(["cd shop", "cd till"]), racemark::report::Evidence::Possible);
}

fn verdict_on(calls: &[(&str, &str, serde_json::Value, serde_json::Value)]) -> String {
    let line = |((session, tool, args, result), second): (&(_, _, _, _), u32)| {
        serde_json::json!({ "session": session, "tool": tool, "args": args, "result": result, "start_s": second })
            .to_string()
    };
    super::support::report(Vec::from_iter(calls.iter().zip(1..).map(line)).join("\n"), "").verdict.to_string()
}

#[test]
fn two_deletes_by_position_from_one_listing_are_not_called_clean() {
    use serde_json::json;
    let list =
        |session| (session, "list_items", json!({ "list_id": "L-1" }), json!({ "items": ["tea", "jam", "rye"] }));
    let delete = |session, index: u32| {
        (session, "delete_item", json!({ "list_id": "L-1", "index": index }), json!({ "ok": true }))
    };
    assert_eq!(verdict_on(&[list("a"), list("b"), delete("a", 0), delete("b", 1)]), "inconclusive");
    assert_eq!(verdict_on(&[list("a"), delete("a", 0), list("b"), delete("b", 1)]), "clean");
}

#[test]
fn reads_that_were_given_a_sentence_for_a_key_leave_their_writes_in_doubt() {
    use serde_json::json;
    let read = |session| (session, "get_inventory_count", json!("that blue one"), json!({ "count": 100 }));
    let write = |session, count: u32| {
        (session, "update_inventory_count", json!({ "sku": "SKU-42", "count": count }), json!({ "ok": true }))
    };
    assert_eq!(verdict_on(&[read("a"), read("b"), write("b", 95), write("a", 97)]), "inconclusive");
}
