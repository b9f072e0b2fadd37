//! One running service, of either kind, and the ways to reach it.

use std::{net::TcpStream, path::Path};

use anyhow::Result;
use tonic::transport::Channel;

use crate::{
    harness::{TIMEOUT, drop_in::DropIn},
    rules::Rules,
    scenarios::Scenario,
    statsd::Statsd,
};

pub struct Replica {
    pub service: DropIn,
    pub channel: Channel,
    pub statsd: Option<Statsd>,
    pub grpc_calls: u64,
}

impl Replica {
    pub async fn start(
        binary: &Path,
        scenario: &Scenario,
        rules: &Rules,
        mut variables: Vec<(String, String)>,
    ) -> Result<Self> {
        let statsd = (scenario.sets("USE_STATSD") || scenario.sets("USE_DOG_STATSD"))
            .then(Statsd::start)
            .transpose()?;
        if let Some(Statsd { address, .. }) = &statsd {
            variables.push(("STATSD_HOST".into(), address.ip().to_string()));
            variables.push(("STATSD_PORT".into(), address.port().to_string()));
        }
        let files: Vec<_> = rules.files.iter().map(|(name, text)| (&**name, &**text)).collect();
        let mut service = DropIn::start(binary, &files, &variables, None)?;
        let ports = [service.server.http, service.debug];
        service
            .server
            .process
            .wait_until_ready(|| ports.iter().all(|port| TcpStream::connect(port).is_ok()))?;
        let endpoint = Channel::from_shared(format!("http://{}", service.server.grpc))?;
        Ok(Self { channel: endpoint.timeout(TIMEOUT).connect().await?, service, statsd, grpc_calls: 0 })
    }
}
