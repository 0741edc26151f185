//! Keeps a worker that has lost its job from changing anything at a vendor.
//!
//! A request can wait for its turn, or follow a search, and the process can be paused meanwhile. So the check is made
//! by the client, after every wait, where no adapter can forget it.

use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use super::{Arrival, Failure, Reason};

tokio::task_local! {
    static FENCE: LeaseFence;
}

/// The terms on which a job's requests are sent.
pub(crate) struct LeaseFence {
    /// A request that may change something is sent only if this has just passed.
    pub check: Box<dyn Fn() -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>,
    /// How long a check counts for, from its start. The process may be paused while it waits for the answer.
    pub valid_for: Duration,
    /// Otherwise a request whose turn in the rate budget has not come is refused.
    pub may_wait: bool,
}

impl LeaseFence {
    /// Runs `work`, with these terms for all of its requests.
    pub async fn around<T>(self, work: impl Future<Output = T>) -> T {
        FENCE.scope(self, work).await
    }
}

pub(super) async fn check() -> Result<(), Failure> {
    let began = Instant::now();
    let Ok((checked, valid_for)) = FENCE.try_with(|fence| ((fence.check)(), fence.valid_for)) else { return Ok(()) };
    checked.await?;
    if began.elapsed() >= valid_for {
        let message = "Nothing was sent, because another worker may have taken over while this one was held up";
        return Err(Failure { arrival: Arrival::NotApplied, ..Failure::new(Reason::Unavailable, message) });
    }
    Ok(())
}

pub(super) fn may_wait() -> bool {
    FENCE.try_with(|fence| fence.may_wait).unwrap_or(true)
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use wiremock::{Mock, MockServer, ResponseTemplate, matchers};

    use super::*;
    use crate::telemetry::clock::Clock;
    use crate::vendors::http::{Api, Budget, Client};

    /// An API whose next turn is a second or more away, and its server.
    async fn without_a_turn() -> (Api, MockServer) {
        let server = MockServer::start().await;
        Mock::given(matchers::any()).respond_with(ResponseTemplate::new(200)).mount(&server).await;
        let client = Client::new(Clock::system()).unwrap();
        let budget = Budget::per_minute(NonZeroU32::new(8).unwrap());
        budget.reserve(&Clock::system(), &client.replicas, Duration::ZERO).unwrap();
        let url = serde_json::from_value(server.uri().into()).unwrap();
        (client.api("The vendor", &url).budget(budget), server)
    }

    #[tokio::test]
    async fn a_lease_that_is_lost_during_the_wait_for_a_turn_stops_the_post() {
        let lost_at = Instant::now() + Duration::from_secs(1);
        let (api, server) = without_a_turn().await;
        let check = move || -> BoxFuture<'static, _> {
            let lost = Failure::new(Reason::Unavailable, "lost");
            Box::pin(std::future::ready(if Instant::now() < lost_at { Ok(()) } else { Err(lost) }))
        };
        let sent = LeaseFence { check: Box::new(check), valid_for: Duration::MAX, may_wait: true }
            .around(api.post(&[]).send())
            .await;
        assert_eq!(sent.err().unwrap().message, "lost");
        assert!(server.received_requests().await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_check_whose_answer_comes_after_the_lease_could_have_run_out_stops_the_post() {
        let (api, server) = without_a_turn().await;
        let (api, valid_for) = (api.without_budget(), Duration::from_millis(1));
        let paused = move || -> BoxFuture<'static, _> {
            std::thread::sleep(valid_for);
            Box::pin(async { Ok(()) })
        };
        let fence = LeaseFence { check: Box::new(paused), valid_for, may_wait: true };
        let failure = fence.around(api.post(&[]).send()).await.err().unwrap();
        assert_eq!((failure.arrival, failure.retryable), (Arrival::NotApplied, true));
        assert!(server.received_requests().await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_request_that_may_not_wait_is_told_when_to_come_back() {
        let (api, _server) = without_a_turn().await;
        let fence =
            LeaseFence { check: Box::new(|| Box::pin(async { Ok(()) })), valid_for: Duration::MAX, may_wait: false };
        let failure = fence.around(api.post(&[]).send()).await.err().unwrap();
        assert_eq!((failure.reason, failure.retry_after.is_some()), (Reason::Throttled, true));
    }
}
