//! Has a model compare what agents said with what they wrote. It must quote both, and the quotes are checked.

use serde::Deserialize;
use serde_json::{Value, json};

use super::evidence::TokenBudget;
use super::grounding::KnownFacts;
use super::prompt::Purpose;
use super::run::{ModelRun, Task};
use super::schema::{self, Faults, none_of};
use super::{Explanation, ModelClient, Outcome};
use crate::analysis::anomaly::StatedWrite;
use crate::analysis::report::IntentMismatch;
use crate::analysis::trace::text::one_line;

struct Comparison<'a>(&'a [StatedWrite]);

#[derive(Deserialize)]
struct IntentAnswer {
    mismatches: Vec<ClaimedMismatch>,
}

#[derive(Deserialize)]
struct ClaimedMismatch {
    /// From 1.
    write: usize,
    said: String,
    did: String,
    explanation: String,
}

impl ModelClient {
    /// The mismatches among as many of the stated writes as fit in one prompt.
    /// Half of the day's tokens are left for findings.
    #[tracing::instrument(skip_all, fields(model = self.settings.name))]
    pub(crate) async fn compare_intent(
        &self,
        stated_writes: &[StatedWrite],
        tokens_today: u64,
    ) -> (Vec<IntentMismatch>, Explanation) {
        let mut run = ModelRun::new(self, self.spent_with_half_reserved(tokens_today));
        let answer = run.answer(&Comparison(stated_writes)).await;
        let outcome = answer.as_ref().err().copied().unwrap_or(Outcome::Explained);
        let mut claims = answer.unwrap_or_default();
        claims.sort_by_key(|claim| claim.write);
        claims.dedup_by_key(|claim| claim.write);
        let mismatches = claims.iter().map(|claim| {
            let stated_write = &stated_writes[claim.write - 1];
            let [said, did, explanation] = [&claim.said, &claim.did, &claim.explanation].map(|text| plain(text));
            let (trace_id, tool_call_id, tool_name) =
                (stated_write.trace_id.clone(), stated_write.tool_call_id.clone(), stated_write.tool.clone());
            IntentMismatch {
                trace_id,
                tool_call_id,
                tool_name,
                said,
                did,
                explanation,
                judged_by: self.settings.name.clone(),
            }
        });
        (mismatches.collect(), Explanation { attempts: run.attempts, ..Explanation::new(outcome) })
    }
}

impl Task for Comparison<'_> {
    const PURPOSE: Purpose = Purpose::Intent;
    const ATTEMPTS: usize = 2;
    /// How many stated writes, and what prose may refer to.
    type Shown = (usize, KnownFacts);
    type Answer = Vec<ClaimedMismatch>;

    fn select(&self, tokens: u32, instructions: &str) -> Option<(Value, Self::Shown)> {
        let mut budget = TokenBudget(tokens);
        let mut document = budget.admit(json!({ "writes": [] }))?;
        let numbered = |(stated_write, number): (&StatedWrite, usize)| {
            let mut write = json!(stated_write);
            write["write"] = number.into();
            budget.admit(write)
        };
        let writes: Vec<_> = self.0.iter().zip(1..).map_while(numbered).collect();
        let count = writes.len();
        document["writes"] = writes.into();
        let grounds = KnownFacts::new(&document, instructions);
        (count > 0).then_some((document, (count, grounds)))
    }

    fn check(&self, text: &str, (count, grounds): &Self::Shown) -> Result<Vec<ClaimedMismatch>, Faults> {
        let IntentAnswer { mismatches } = schema::INTENT.read(text)?;
        none_of(mismatches.iter().flat_map(|claim| claim.faults(&self.0[..*count], grounds)))?;
        Ok(mismatches)
    }
}

impl ClaimedMismatch {
    fn faults(&self, stated_writes: &[StatedWrite], grounds: &KnownFacts) -> Faults {
        let Self { write, said, did, explanation } = self;
        let Some(stated_write) = stated_writes.get(write.wrapping_sub(1)) else {
            return vec![format!("There is no write {write}")];
        };
        let is_in = |quote: &str, texts: &[&String]| {
            !plain(quote).is_empty() && texts.iter().any(|text| text.contains(&plain(quote)))
        };
        let mut faults = grounds.faults("explanation", explanation);
        if !is_in(said, &[&stated_write.said]) {
            faults.push(format!("{said:?} is not, word for word, in the `said` of write {write}"));
        }
        if !is_in(did, &[&stated_write.arguments, &stated_write.result, &stated_write.read_back]) {
            faults
                .push(format!("{did:?} is not, word for word, in the arguments, result or read_back of write {write}"));
        }
        faults
    }
}

fn plain(text: &str) -> String {
    one_line(text, usize::MAX)
}
