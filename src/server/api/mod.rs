//! The routes: gRPC for gateways, HTTP for applications and probes, and the admin port.

pub mod admin;
mod bearer;
pub mod forward_auth;
pub mod grpc;
mod grpc_message;
mod guard;
mod health;
pub mod http;
pub mod json;
mod rlqs;
mod shedder;
#[cfg(test)]
mod tests;

pub use guard::JsonGuard;
pub use health::{Health, HealthCondition};
pub use rlqs::rlqs_route;
pub use shedder::LoadShedder;
