//! The outbound parts, for the integration tests.

/// Kept apart so that these names cannot clash with the service's.
pub mod outbound {
    pub use crate::clock::Clock;
    pub use crate::http::{
        Api, Arrival, Auth, BaseUrl, Budget, Client, Failure, Method, Reason, Reply, Request, Secret,
    };
    pub use crate::sources::{Found, Hit, Lookup, Search, Settings as SourceSettings, Source, Target, Trace, Window};
}
