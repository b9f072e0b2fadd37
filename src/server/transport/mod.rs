//! Carrying calls, whatever they ask: listeners, connections, HTTP/2 and admission control.

pub mod admission;
pub mod body;
pub mod connections;
pub mod error;
pub mod grpc_routes;
pub mod http;
pub mod http2;
pub mod lifetime;
pub mod listener;
pub mod outgoing;
mod resets;
mod socket;
mod workers;

pub use self::{
    admission::AdmissionControl,
    lifetime::Lifetime,
    listener::{Drain, Listener, ListenerConfig},
    workers::Workers,
};
