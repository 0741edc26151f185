//! Causes, the repair list and the brief.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use racemark::report::{Kind, Repair};
use serde_json::{Value, json};

use super::support::{racemark, report, shared};
use crate::support::assert_has;

const MANIFEST: &str = r#"
    tools.get = { op = "read", resource = "stock/{args.sku}", value = "result.n" }
    tools.set = { op = "update", resource = "stock/{args.sku}", value = "args.n" }
    tools.add = { op = "update", resource = "stock/{args.sku}", delta = "args.n", atomic = true }
    tools.count = { op = "update", resource = "stock/{args.sku}", value = "args.n", blind = true }
"#;

/// A session, a tool, and the value that it read or was given.
type Call = (&'static str, &'static str, Value);

fn log(sku: &str, calls: &[Call]) -> String {
    let line = |((session, tool, n), second): (&Call, u32)| {
        let (args, result) = match *tool {
            "get" => (json!({ "sku": sku }), json!({ "n": n })),
            _ => (json!({ "sku": sku, "n": n }), json!({ "ok": true })),
        };
        json!({ "session": session, "tool": tool, "args": args, "result": result, "start_s": second }).to_string()
            + "\n"
    };
    calls.iter().zip(1..).map(line).collect()
}

fn lost_250(then: &[Call]) -> Vec<Call> {
    let race = [("a", "get", 1000), ("b", "get", 1000), ("a", "set", 1250), ("b", "set", 600)];
    race.into_iter().map(|(session, tool, n)| (session, tool, json!(n))).chain(then.iter().cloned()).collect()
}

fn repair(calls: &[Call]) -> Repair {
    report(log("S", calls), MANIFEST).findings[0].repair.clone().unwrap()
}

fn figures(repair: &Repair) -> [&str; 3] {
    [&repair.observed, &repair.missing, &repair.expected].map(|figure| figure.as_deref().unwrap_or_default())
}

fn rows(csv: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn the_figures_follow_every_later_write() {
    let orderly = [("c", "get", json!(600)), ("c", "set", json!(630))];
    assert_eq!(figures(&repair(&lost_250(&orderly))), ["630", "250", "880"]);

    let tills = ["a", "b", "c"].map(|till| (till, "get", json!(100))).into_iter();
    let tills = Vec::from_iter(tills.chain([("a", 90), ("b", 80), ("c", 70)].map(|(till, n)| (till, "set", json!(n)))));
    assert_eq!(figures(&repair(&tills)), ["70", "-30", "40"]);
    let finding = &report(log("S", &tills), MANIFEST).findings[0];
    let writes = finding.wider_witness.iter().filter(|call| call.at_fault);
    let drawn = Vec::from_iter(writes.map(|call| (call.action.as_str(), call.remark.as_deref())));
    assert_eq!(drawn, [("wrote 90", Some("lost")), ("wrote 80", Some("lost")), ("wrote 70", None)]);

    let (was, theirs, ours) = (json!(["x", "y"]), json!(["x", "risk"]), json!(["x", "y", "vip"]));
    let tags = [("a", "get", was.clone()), ("b", "get", was), ("a", "set", theirs), ("b", "set", ours)];
    assert_eq!(
        figures(&repair(&tags)),
        [r#"["x","y","vip"]"#, r#"["risk"], and without ["y"]"#, r#"["x","risk","vip"]"#]
    );
}

#[test]
fn where_a_figure_could_be_wrong_there_is_a_reason_instead() {
    for (then, observed, reason) in [
        (vec![("c", "count", json!(612))], "612", "a value of its own"),
        (vec![("c", "get", json!(600)), ("c", "set", json!(5))], "5", "a value of its own"),
        (vec![("c", "get", json!(600)), ("c", "set", json!(850))], "850", "may be the repair"),
        (vec![("c", "get", json!(600)), ("d", "get", json!(850))], "850", "not in these traces"),
    ] {
        let repair = repair(&lost_250(&then));
        assert_eq!(figures(&repair), [observed, "", ""], "{then:?}");
        assert_has(&repair.note, reason);
    }
}

#[derive(Clone, Copy, Debug)]
enum Task {
    /// Reads, and writes what it read with this added.
    Change(i64),
    Add(i64),
    Count(i64),
    /// An addition whose answer is lost, and which may have landed.
    TimeOut(i64, bool),
    Look,
}

/// What a store held in the end, and would have held if each task had run alone at the moment of its write.
struct Outcome {
    log: String,
    held: i64,
    serial: i64,
}

/// Each call starts, takes effect and ends in three turns of its task, so calls overlap in every way.
fn run(tasks: &[Task], schedule: &[usize]) -> Outcome {
    let mut outcome = Outcome { log: String::new(), held: 1000, serial: 1000 };
    let mut progress = vec![(0, 0, 0); tasks.len()];
    let rest = (0..tasks.len()).flat_map(|task| [task; 6]);
    for (task, now) in schedule.iter().map(|task| task % tasks.len()).chain(rest).zip(1..) {
        let (turn, start, seen) = &mut progress[task];
        let (tool, n) = match (tasks[task], *turn / 3) {
            (Task::Change(_) | Task::Look, 0) => ("get", *seen),
            (Task::Change(change), 1) => ("set", *seen + change),
            (Task::Add(n) | Task::TimeOut(n, _), 0) => ("add", n),
            (Task::Count(n), 0) => ("count", n),
            _ => continue,
        };
        let Outcome { log, held, serial } = &mut outcome;
        match (*turn % 3, tasks[task]) {
            (0, _) => *start = now,
            (1, _) if tool == "get" => *seen = *held,
            (1, Task::Change(change)) => (*held, *serial) = (n, *serial + change),
            (1, Task::Add(_) | Task::TimeOut(_, true)) => (*held, *serial) = (*held + n, *serial + n),
            (1, Task::Count(_)) => (*held, *serial) = (n, n),
            (1, _) => {}
            _ => {
                let mut call = json!({ "session": format!("s{task}"), "tool": tool, "start_s": start, "end_s": now });
                call["args"] = if tool == "get" { json!({ "sku": "S" }) } else { json!({ "sku": "S", "n": n }) };
                match tasks[task] {
                    Task::TimeOut(..) => call["error"] = "timed out".into(),
                    _ => call["result"] = if tool == "get" { json!({ "n": n }) } else { json!({ "ok": true }) },
                }
                *log += &format!("{call}\n");
            }
        }
        *turn += 1;
    }
    outcome
}

#[test]
fn each_value_to_restore_is_what_a_serial_run_leaves_or_there_is_a_reason() {
    let amount = || prop::sample::select(vec![-40_i64, -7, -3, 3, 7, 25]);
    let task = prop_oneof![
        24 => amount().prop_map(Task::Change),
        4 => amount().prop_map(Task::Add),
        4 => Just(Task::Look),
        2 => (990..1010_i64).prop_map(Task::Count),
        1 => (amount(), any::<bool>()).prop_map(|(n, lands)| Task::TimeOut(n, lands)),
    ];
    // Mostly whole calls at a time, or nearly every history would be one overlap.
    let burst = (0..12_usize, prop_oneof![5 => Just(3_usize), 1 => 1..3_usize]);
    let plans = (prop::collection::vec(task, 2..=12), prop::collection::vec(burst, 0..30));
    let config = Config { cases: 1000, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Config::default() };
    let (with_figure, with_reason) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    let checked = TestRunner::new(config).run(&plans, |(tasks, bursts)| {
        let schedule = Vec::from_iter(bursts.into_iter().flat_map(|(task, turns)| vec![task; turns]));
        let Outcome { log, held, serial } = run(&tasks, &schedule);
        for finding in report(&log, MANIFEST).findings.iter().filter(|finding| finding.kind == Kind::LostUpdate) {
            let Some(repair) = &finding.repair else { continue };
            let truth = [held, serial - held, serial].map(|number| number.to_string());
            for (figure, truth) in figures(repair).into_iter().zip(truth) {
                prop_assert!(figure.is_empty() || figure == truth, "{repair:?} is not {truth}:\n{log}");
            }
            prop_assert_eq!(repair.expected.is_some(), repair.note.starts_with("If each write"));
            prop_assert!(!repair.note.is_empty());
            if repair.expected.is_some() { &with_figure } else { &with_reason }.update(|count| count + 1);
        }
        Ok(())
    });
    checked.unwrap_or_else(|failure| panic!("{failure}"));
    println!("{} figures, {} reasons", with_figure.get(), with_reason.get());
    assert!(with_figure.get() > 200 && with_reason.get() > 100);
}

#[test]
fn a_write_that_loses_changes_to_several_fields_has_a_figure_or_a_reason_for_each() {
    let record = |balance: u32, points: u32, tier: &str| json!({ "balance": balance, "points": points, "tier": tier, "age": 30 });
    let call = |second: u32, session: &str, tool: &str, record: Value| {
        let (mut args, result) = if tool == "get" { (json!({}), record) } else { (record, json!({ "ok": true })) };
        args["id"] = "M-1".into();
        let tool = format!("{tool}_member");
        json!({ "session": session, "tool": tool, "args": args, "result": result, "start_s": second }).to_string()
    };
    let calls = [
        call(1, "a", "get", record(1000, 10, "basic")),
        call(2, "b", "get", record(1000, 10, "basic")),
        call(3, "a", "put", record(1250, 15, "gold")),
        call(4, "b", "put", record(600, 12, "basic")),
    ];
    let repair = report(calls.join("\n"), "").findings[0].repair.clone().unwrap();
    let [_, missing, expected] = figures(&repair).map(|figure| serde_json::from_str::<Value>(figure).unwrap());
    assert_eq!([missing, expected], [json!({ "balance": 250, "points": 5 }), json!({ "balance": 850, "points": 17 })]);
    assert_has(&repair.note, "No figure for tier: ");
    assert_eq!(repair.observed.as_deref(), Some(r#"{"balance":600,"points":12}"#));
    assert!(!repair.field.unwrap().contains("age"));
}

#[test]
fn a_duplicate_that_was_put_right_has_nothing_to_undo() {
    let calls = r#"
        {"session":"a","tool":"refund","args":{"order":"O-1"},"result":{"id":"re_1"},"start_s":1}
        {"session":"b","tool":"refund","args":{"order":"O-1"},"result":{"id":"re_2"},"start_s":2}
        {"session":"c","tool":"refunds","args":{"order":"O-1"},"result":LISTED,"start_s":3}"#;
    let manifest = r#"
        tools.refund = { op = "send", resource = "refunds/{args.order}" }
        tools.refunds = { op = "read", resource = "refunds/{args.order}" }"#;
    let extra = |listed| report(calls.replace("LISTED", listed), manifest).findings[0].repair.clone().unwrap().missing;
    assert_eq!([r#"[{"id":"re_1"},{"id":"re_2"}]"#, r#"[{"id":"re_2"}]"#].map(extra), [Some("re_2".to_owned()), None]);
}

#[test]
fn a_list_with_a_pseudonym_is_no_value_to_restore() {
    let expected = |member: &str| {
        let lists = [json!(["x"]), json!(["x"]), json!(["x", member]), json!(["x", "y"])];
        let calls = [("a", "get"), ("b", "get"), ("a", "set"), ("b", "set")].into_iter().zip(lists);
        let log = log("S", &Vec::from_iter(calls.map(|((session, tool), list)| (session, tool, list))));
        let log = log.replace("\"get\"", "\"get_stock\"").replace("\"set\"", "\"set_stock\"");
        rows(&racemark(&["analyze", "-", "--format", "csv"], log).stdout)[0]["expected"].clone()
    };
    assert!(expected("z").contains("\"z\""));
    assert_eq!(expected("card 4111111111111111"), "");
}

#[test]
fn a_cell_that_a_spreadsheet_would_run_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("manifest.toml");
    std::fs::write(&manifest, MANIFEST.replace("stock/", "")).unwrap();
    for (sku, cell) in [
        ("=HYPERLINK(\"x\",\"y\")", "'=HYPERLINK(\"x\",\"y\")"),
        ("@SUM(1)", "'@SUM(1)"),
        ("-1+2", "'-1+2"),
        ("a;=1+2", "a;'=1+2"),
        ("a\n+1", "a +1"),
    ] {
        let calls = [("a", "get", 100), ("b", "get", 100), ("a", "set", 95), ("b", "set", 97)];
        let log = log(sku, &calls.map(|(session, tool, n)| (session, tool, json!(n))));
        let csv = racemark(&["analyze", "-", "--format", "csv", "--manifest", manifest.to_str().unwrap()], log).stdout;
        let header = "fingerprint,kind,severity,evidence,resource,time,service,version,observed,missing,expected,finding_id,trace_ids,";
        assert!(csv.starts_with(header), "{csv}");
        assert_eq!([&rows(&csv)[0]["resource"], &rows(&csv)[0]["missing"]], [cell, "-5"]);
    }
}

#[test]
fn the_brief_has_the_witness_the_codes_place_and_the_fix() {
    let mut trace: Value = serde_json::from_str(include_str!("../../../examples/sku-42.trace.json")).unwrap();
    for scope in trace["resourceSpans"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .flat_map(|it| it["scopeSpans"].as_array_mut().unwrap())
    {
        for span in scope["spans"].as_array_mut().unwrap() {
            span["attributes"].as_array_mut().unwrap().extend([
                json!({ "key": "code.file.path", "value": { "stringValue": "shop/[tools](x).py" } }),
                json!({ "key": "code.line.number", "value": { "intValue": "88" } }),
            ]);
        }
    }
    let brief = racemark(&["analyze", "-", "--format", "markdown"], trace.to_string()).stdout;
    for part in [
        "# Fix the lost update in update_inventory_count",
        r"Code: shop/\[tools\] (x).py:88",
        "wrote 97",
        "## The fix",
        "| 97 | -5 | 92 |",
    ] {
        assert_has(&brief, part);
    }
}

#[test]
#[ignore = "needs the shop's recordings: run by .ci/run"]
fn the_shops_deploys_have_a_row_for_every_damaged_record_and_show_the_fix() {
    let deploys = ["1.41-before", "1.42-earlier", "1.42-now", "1.43-partly-fixed"];
    let files = deploys.map(|name| shared(&format!("shop/{name}.json.gz")).to_str().unwrap().to_owned());
    let analyze = |format| {
        racemark(&[&["analyze", "--format", format][..], &files.each_ref().map(String::as_str)].concat(), "").stdout
    };
    let truth: Value = serde_json::from_slice(&std::fs::read(shared("shop/truth.json")).unwrap()).unwrap();

    let rows = rows(&analyze("csv"));
    let row_of = |record: &str| rows.iter().find(|row| row["resource"].contains(record));
    let damaged = deploys.iter().flat_map(|name| truth[name]["damaged"].as_array().unwrap());
    let damaged = BTreeSet::from_iter(damaged.map(|record| record.as_str().unwrap()));
    assert_eq!((damaged.len(), Vec::from_iter(damaged.iter().filter(|record| row_of(record).is_none()))), (29, vec![]));
    for (record, expected) in [
        ("CUS-3901", ["1500", "2500", "4000"]),
        ("SKU-3931", ["41", "5", "46"]),
        ("CUS-3941", [r#"["retail","vip"]"#, r#"["chargeback-risk"]"#, r#"["retail","chargeback-risk","vip"]"#]),
        (
            "ORD-3914",
            [
                "re_5ca7d60a8f (amount_cents 16218), re_8b8ef3f5c3 (amount_cents 16218)",
                "re_8b8ef3f5c3 (amount_cents 16218)",
                "re_5ca7d60a8f (amount_cents 16218)",
            ],
        ),
        ("ORD-3912", ["re_170cf6434a (amount_cents 15944)", "", ""]),
    ] {
        assert_eq!(["observed", "missing", "expected"].map(|column| &row_of(record).unwrap()[column]), expected);
    }

    let report: Value = serde_json::from_str(&analyze("json")).unwrap();
    let credits =
        report["causes"].as_array().unwrap().iter().find(|cause| cause["tools"] == json!(["update_customer"]));
    let versions = json!([
        { "version": "1.42.0", "findings": 6, "prevented": 0 },
        { "version": "1.43.0", "findings": 0, "prevented": 3 },
    ]);
    assert_eq!(credits.unwrap()["versions"], versions);
}
