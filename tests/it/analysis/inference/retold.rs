//! The same few stories, told with the tools of many domains and naming styles.

use racemark::report::{Evidence, Kind, Severity};

use super::{draft_of, story};
use crate::analysis::support::report;

/// A read and the write that goes with it. `KEY` stands for what is identified, and `N` for its value.
const PAIRS: [(&str, &str); 30] = [
    (r#"getSeatCount {"eventId": "KEY"} => {"remaining": N}"#, r#"setSeatCount {"eventId": "KEY", "seats": N}"#),
    (r#"wallet_get {"id": "KEY"} => {"data": {"balance": N}}"#, r#"wallet_update {"id": "KEY", "balance": N}"#),
    (
        r#"k8s.deployment.get {"namespace": "web", "name": "KEY"} => {"spec": {"replicas": N}}"#,
        r#"k8s.deployment.scale {"namespace": "web", "name": "KEY", "replicas": N}"#,
    ),
    (
        r#"mcp__crm__fetch_deal {"deal_id": "KEY"} => {"content": [{"type": "text", "text": "{\"amount\": N}"}]}"#,
        r#"mcp__crm__modify_deal {"deal_id": "KEY", "properties": {"amount": N}, "reason": "asked"}"#,
    ),
    (
        r#"DescribeAutoScalingGroup {"AutoScalingGroupName": "KEY"} => {"DesiredCapacity": N}"#,
        r#"SetDesiredCapacity {"AutoScalingGroupName": "KEY", "DesiredCapacity": N}"#,
    ),
    (r#"redis-get {"key": "KEY"} => "N""#, r#"redis-set {"key": "KEY", "value": "N"}"#),
    (r#"lookup_copies {"isbn": "KEY"} => N"#, r#"put_copies {"isbn": "KEY", "copies": N}"#),
    (r#"read_quota {"team": "KEY"} => {"limit": N}"#, r#"write_quota {"team": "KEY", "limit": N}"#),
    (r#"check_dose {"patient_id": "KEY"} => {"mg": N}"#, r#"change_dose {"patient_id": "KEY", "new_mg": N}"#),
    (
        r#"jira_get_issue {"issue_key": "KEY", "fields": "all"} => {"fields": {"points": N}}"#,
        r#"jira_update_issue {"issue_key": "KEY", "fields": {"points": N}}"#,
    ),
    (
        r#"db.find_one {"table": "t", "id": "KEY"} => {"row": {"n": N}}"#,
        r#"db.update_one {"table": "t", "id": "KEY", "data": {"n": N}}"#,
    ),
    (
        r#"get_flag {"flag": "KEY", "env": "prod"} => {"percent": N}"#,
        r#"set_flag_rollout {"flag": "KEY", "env": "prod", "percent": N}"#,
    ),
    (r#"view_budget {"campaign": "KEY"} => "The budget is N""#, r#"revise_budget {"campaign": "KEY", "budget": N}"#),
    (
        r#"getObject {"Bucket": "b", "Key": "KEY"} => {"Body": "N"}"#,
        r#"replaceObject {"Bucket": "b", "Key": "KEY", "Body": "N"}"#,
    ),
    (
        r#"leave_balance {"employee_id": "KEY"} => {"days": N}"#,
        r#"set_leave_balance {"employee_id": "KEY", "days": N}"#,
    ),
    (
        r#"retrieve_record {"request": {"record_id": "KEY"}} => {"score": N}"#,
        r#"patch_record {"request": {"record_id": "KEY", "score": N}}"#,
    ),
    (
        r#"get_dns_record {"zone": "z", "name": "KEY"} => {"ttl": N}"#,
        r#"update_dns_record {"zone": "z", "name": "KEY", "ttl": N}"#,
    ),
    (r#"show-tank {"tank-id": "KEY"} => {"litres": N}"#, r#"edit-tank-level {"tank-id": "KEY", "litres": N}"#),
    (r#"query_stock {"part_number": "KEY"} => {"on_hand": N}"#, r#"set_stock {"part_number": "KEY", "on_hand": N}"#),
    (
        r#"LOAD_GRADE {"student": "KEY", "course": "c"} => {"grade": N}"#,
        r#"SAVE_GRADE {"student": "KEY", "course": "c", "grade": N}"#,
    ),
    (r#"get_points {"member_id": "KEY"} => {"points": N}"#, r#"set_points {"member_id": "KEY", "points": N}"#),
    (r#"giftcard.balance {"code": "KEY"} => {"cents": N}"#, r#"giftcard.set_balance {"code": "KEY", "cents": N}"#),
    (r#"get_item {"item_id": "KEY"} => {"qty": N, "price": 3}"#, r#"update_quantity {"item_id": "KEY", "qty": N}"#),
    (r#"inspect_bin {"bin": "KEY"} => {"units": N}"#, r#"overwrite_bin_count {"bin": "KEY", "units": N}"#),
    (
        r#"get_account {"account_number": "KEY"} => {"limit": N}"#,
        r#"set_credit_limit {"account_number": "KEY", "limit": N}"#,
    ),
    (r#"fetchCounter {"name": "KEY"} => {"value": N}"#, r#"storeCounter {"name": "KEY", "value": N}"#),
    (r#"get_product {"sku": "KEY"} => {"title": "t", "stock": N}"#, r#"update_stock {"sku": "KEY", "stock": N}"#),
    (r#"get_rate {"currency": "KEY"} => {"rate": N}"#, r#"set_rate {"currency": "KEY", "rate": N}"#),
    (r#"get_capacity {"shelterId": "KEY"} => {"free": N}"#, r#"update_capacity {"shelter_id": "KEY", "free": N}"#),
    (r#"read_meter {"serial": "KEY"} => {"kwh": N}"#, r#"adjust_meter {"serial": "KEY", "new_value": N}"#),
];

/// These write a field under another name than their read shows it, so no witness bears the guess out.
const UNPROVABLE: [&str; 4] = ["setSeatCount", "put_copies", "revise_budget", "adjust_meter"];

/// Each step is a session, a second, `r` or `w`, a key and a value.
const STORIES: [(&str, Option<(Kind, Evidence)>); 7] = [
    ("A 1 r K1 100, B 2 r K1 100, B 3 w K1 95, A 4 w K1 97", Some((Kind::LostUpdate, Evidence::Proven))),
    ("A 1 r K1 100, A 2 w K1 95, B 3 r K1 95, B 4 w K1 92", None),
    ("A 1 r K1 100, B 2 r K2 100, B 3 w K2 95, A 3.1 w K1 97", None),
    ("A 1 r K1 100, A 2 w K1 97, A 3 w K1 92", None),
    ("A 1 r K1 100, A 900 w K1 97", Some((Kind::StaleWrite, Evidence::Possible))),
    ("A 1 r K1 100, A 2 w K1 97, A 2 w K1 95", Some((Kind::LostUpdate, Evidence::Possible))),
    ("A 1 r K1 100, A 2 w K1 95, B 2.2 r K1 95", Some((Kind::ReadWrite, Evidence::Possible))),
];

fn tell(steps: &str, (read, write): (&str, &str)) -> String {
    let line = |step: &str| {
        let [session, second, sort, key, value] = step.split(' ').collect::<Vec<_>>()[..] else { panic!("{step}") };
        let call = if sort == "r" { read } else { write };
        let call = regex::Regex::new(r"\bN\b").expect("a pattern").replace_all(call, value).replace("KEY", key);
        format!("{session} {second} {call}\n")
    };
    story::calls(&steps.split(", ").map(line).collect::<String>())
}

#[test]
fn every_story_ends_the_same_with_any_tools() {
    let mut failures = Vec::new();
    for pair in PAIRS {
        let ends_wrongly = |(steps, expected): &&(&str, Option<_>)| {
            let findings = report(tell(steps, pair), "").findings;
            let loud = findings.iter().filter(|finding| finding.severity > Severity::Low);
            let found = loud.map(|finding| (finding.kind, finding.evidence, finding.affected_resource.contains("K1")));
            let is_provable = !UNPROVABLE.iter().any(|tool| pair.1.starts_with(tool));
            !found
                .eq(expected
                    .map(|(kind, evidence)| (kind, if is_provable { evidence } else { Evidence::Possible }, true)))
        };
        if let Some((steps, _)) = STORIES.iter().find(ends_wrongly) {
            failures.push(format!(
                "{steps}\n{}",
                draft_of(tell(steps, pair)).split_once("\n\n# GUESS").expect("a guess").1
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
