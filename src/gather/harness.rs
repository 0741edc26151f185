//! The outbound parts, for the integration tests.

/// Kept apart so that these names cannot clash with the service's.
pub mod outbound {
    pub use crate::clock::Clock;
    pub use crate::http::{
        Api, Arrival, Auth, BaseUrl, Budget, Client, Failure, Method, Reason, Reply, Request, Secret,
    };
}
