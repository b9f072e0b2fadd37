//! Tests of the real binary, over the wire. They are one program so that they are linked once.

mod support;

mod agentgateway;
mod calendar_months;
mod confined_tokens;
mod decisions;
mod deploy;
mod drop_in;
mod envoy;
mod features;
mod fleet;
mod forward_auth;
mod gateway;
mod grpc;
mod hostile_rules;
mod json;
mod library;
mod library_allocations;
mod limits;
mod listeners;
mod logs;
mod memcached;
mod memory_budget;
mod metrics;
mod observers;
mod openapi;
mod overrides;
mod queue;
mod quota;
mod recipes;
mod redis;
mod reload;
mod replay;
mod requests;
mod restarts;
mod rings;
mod rule_tests;
mod saved_rules;
mod shutdown;
mod startup;
mod state_folder;
mod status;
mod teams;
mod warnings;
mod xds;

// The generated client looks for its codec here.
use tonic_prost::ProstCodec as Codec;
