//! Whether to send us calls. gRPC and HTTP probes get the same answer.

use std::sync::Arc;

use tokio::sync::Mutex;
use tonic::codec::CompressionEncoding;
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};

use crate::server::transport::grpc_routes::{GrpcRoute, SMALL_MESSAGE_BYTES};

const SERVICES: [&str; 3] = ["", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"];

/// Something that must hold for us to be ready.
#[derive(Clone, Copy)]
pub enum HealthCondition {
    NotStopping,
    HasRules,
    HasStore,
    HasOverrides,
}

#[derive(Clone)]
pub struct Health {
    /// A bit for each condition that does not hold. The lock keeps the reporter in step with it.
    unmet: Arc<Mutex<u8>>,
    reporter: HealthReporter,
}

impl Health {
    /// Every condition holds until it is said not to.
    pub async fn ready() -> Self {
        let health = Self { unmet: Arc::default(), reporter: HealthReporter::new() };
        health.set(HealthCondition::NotStopping, true).await;
        health
    }

    pub async fn set(&self, condition: HealthCondition, holds: bool) {
        let mut unmet = self.unmet.lock().await;
        let bit = 1 << condition as u8;
        *unmet = if holds { *unmet & !bit } else { *unmet | bit };
        let status = if *unmet == 0 { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in SERVICES {
            self.reporter.set_service_status(service, status).await;
        }
    }

    pub(super) async fn is_ready(&self) -> bool {
        *self.unmet.lock().await == 0
    }

    pub fn grpc_route(&self) -> GrpcRoute {
        let server = HealthServer::new(HealthService::from_health_reporter(self.reporter.clone()))
            .accept_compressed(CompressionEncoding::Gzip);
        GrpcRoute::new(server.max_decoding_message_size(SMALL_MESSAGE_BYTES), &["Check", "Watch"])
    }
}
