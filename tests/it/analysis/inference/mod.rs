//! Where meaning comes from: packs, languages, learning and guesses; `tools` and `manifest infer`.

mod draft;
mod keys;
mod labelled;
mod retold;
mod story;
mod tools;

use racemark::Report;
use racemark::report::{Finding, GapKind, Verdict};

use super::support::{racemark, report};

/// The manifest that `manifest infer` writes for a document.
fn draft_of(document: impl AsRef<[u8]>) -> String {
    let run = racemark(&["manifest", "infer", "-"], document);
    assert_eq!(run.code, 0, "{}", run.stderr);
    run.stdout
}

/// A finding may say otherwise how a tool is known. Nothing else may differ in it.
fn assert_draft_changes_nothing(document: &[u8], name: &str) {
    let unmarked = |mut finding: Finding| {
        (finding.inferred, finding.assumptions) = (false, Vec::new());
        finding
    };
    let outline = |report: Report| report.findings.into_iter().map(unmarked).collect::<Vec<_>>();
    let draft = draft_of(document);
    assert_eq!(outline(report(document, &draft)), outline(report(document, "")), "{name}\n{draft}");
}

#[test]
fn tools_that_nobody_described_are_inferred() {
    story::check_all(include_str!("../../../fixtures/inference/inference.stories"));
}

#[test]
fn well_known_tools_come_from_the_packs() {
    story::check_all(include_str!("../../../fixtures/inference/packs.stories"));
}

#[test]
fn statements_commands_and_requests_are_parsed() {
    story::check_all(include_str!("../../../fixtures/inference/languages.stories"));
}

#[test]
fn values_teach_what_names_do_not() {
    story::check_all(include_str!("../../../fixtures/inference/learning.stories"));
}

#[test]
fn an_unrelated_call_changes_neither_the_id_nor_the_fingerprint_of_a_guess() {
    let race = r#"
        A 1 get_sales_order {"order_id": "O1"} => {"total": 100}
        B 2 get_sales_order {"order_id": "O1"} => {"total": 100}
        B 3 update_sales_order {"order_id": "O1", "total": 95}
        A 4 update_sales_order {"order_id": "O1", "total": 97}"#;
    let names = |story: &str| {
        let finding = report(story::calls(story), "").findings.remove(0);
        (finding.affected_resource, finding.finding_id, finding.fingerprint)
    };
    assert_eq!(names(race), names(&format!("{race}\nC 5 get_purchase_order {{\"order_id\": \"P9\"}}")));
}

#[test]
fn guessed_tools_take_the_names_that_a_manifest_gives_to_the_others() {
    let manifest = "tools.get_stock = { op = 'read', resource = 'shelf:{args.product_id}' }";
    let story = r#"
        A 1 get_stock {"product_id": "P"}
        B 2 list_stock {} => [{"product_id": "P"}]
        B 3 set_stock {"productId": "P", "count": 1}
        A 4 set_stock {"productId": "P", "count": 2}"#;
    assert_eq!(story::titles(story, manifest), ["MEDIUM: lost update on shelf:P (possible)"]);
    // Where the name cannot be carried over, the write has lost its read through no fault of the agent's.
    let story = "A 1 get_stock {\"product_id\": \"P\"}\nA 2 set_stock {\"productId\": \"P\", \"count\": 2}";
    assert_eq!(story::titles(story, &manifest.replace("args.product_id", "result.id")), [""; 0]);
}

#[test]
fn what_was_guessed_and_what_was_not_checked_is_under_coverage() {
    let calls = story::calls(
        r#"
        A 1 get_order {"order_id": "O1"}
        A 2 Bash {"command": "git status && make"}
        A 3 Bash {"command": "git status"}
        A 4 frobnicate {"order_id": "O1"}
        "#,
    );
    let report = report(calls, "");
    let gaps: Vec<_> = report.coverage.gaps.iter().map(|gap| (gap.kind, gap.count)).collect();
    assert_eq!(gaps, [(GapKind::UnknownTool, 1), (GapKind::UncheckedCommand, 1)]);
    assert_eq!(report.coverage.inferred_tools, ["get_order"]);
    assert_eq!(report.verdict, Verdict::Clean, "one agent, working in order, races nobody");
}

#[test]
fn a_read_that_contradicts_a_guess_is_not_called_clean() {
    let verdict = |last: u32| {
        let story = r#"
            A 1 get_grade {"student_id": "S-1"} => {"score": 58}
            A 2 set_grade {"student_id": "S-1", "score": 71}
            A 3 get_grade {"student_id": "S-1"} => {"score": LAST}"#;
        report(story::calls(&story.replace("LAST", &last.to_string())), "").verdict
    };
    assert_eq!([71, 58].map(verdict), [Verdict::Clean, Verdict::Inconclusive]);
}

#[test]
fn a_command_line_that_the_parser_cannot_take_is_not_understood() {
    let nested = format!("echo $(({}1{}))", "(".repeat(5000), ")".repeat(5000));
    for line in ["echo 1767200000000> at.txt", "echo ~+99999999999999999999999/\"x\"", &nested] {
        let call = serde_json::json!({"tool": "Bash", "args": {"command": line}, "start_s": 1});
        let run = racemark(&["analyze", "-", "--format", "json"], call.to_string());
        assert!(run.code == 0 && run.stderr.is_empty() && run.stdout.contains("unchecked_command"), "{}", run.stderr);
    }
}

#[test]
fn a_write_with_no_arguments_recorded_is_not_called_clean() {
    let report =
        report(r#"[{"tool": "update_order", "start_s": 1, "end_s": 3}, {"tool": "update_order", "start_s": 2}]"#, "");
    assert_eq!(report.verdict, Verdict::Inconclusive);
}

#[test]
fn what_could_not_be_tied_to_the_thing_that_was_read_is_not_called_clean() {
    for write in
        [r#"titrate {"patient": "P", "mg": 6}"#, r#"update_doses {"doses": [{"ward_id": "W", "bed_id": "B"}]}"#]
    {
        let calls = story::calls(&format!("A 1 get_dose {{\"patient\": \"P\"}}\nB 2 {write}\nA 3 {write}"));
        assert_eq!(report(calls, "").verdict, Verdict::Inconclusive, "{write}");
    }
}
