//! The outbound parts, for the integration tests.

/// Kept apart so that these names cannot clash with the service's.
pub mod outbound {
    pub use crate::analysis::meaning::Manifest;
    pub use crate::analysis::trace::{History, Recording};
    pub use crate::service::fetch::{Gathered, Gatherer, Inquiry};
    pub use crate::service::model::{
        Attempt, Doubt, Explainer, Explanation, Outcome, PromptError, Settings as ModelSettings, Usage,
    };
    pub use crate::telemetry::clock::Clock;
    pub use crate::vendors::http::{
        Api, Arrival, Auth, BaseUrl, Budget, Client, Failure, Method, Reason, Reply, Request, Secret,
    };
    pub use crate::vendors::sources::{
        Found, Hit, Lookup, Search, Settings as SourceSettings, Source, Target, Trace, Window,
    };
}
