//! The outbound parts, for the integration tests.

/// Kept apart so that these names cannot clash with the service's.
pub mod outbound {
    pub use crate::clock::Clock;
    pub use crate::explain::{
        Attempt, Doubt, Explainer, Explanation, Outcome, PromptError, Settings as ModelSettings, Usage,
    };
    pub use crate::gather::{Gathered, Gatherer, Inquiry};
    pub use crate::http::{
        Api, Arrival, Auth, BaseUrl, Budget, Client, Failure, Method, Reason, Reply, Request, Secret,
    };
    pub use crate::manifest::Manifest;
    pub use crate::sources::{Found, Hit, Lookup, Search, Settings as SourceSettings, Source, Target, Trace, Window};
    pub use crate::trace::{History, Recording};
}
