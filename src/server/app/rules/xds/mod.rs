//! Rules from a control plane, over state-of-the-world ADS: each response replaces all of them.

mod connector;
mod rules;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, anyhow};
use futures_util::stream;
use prost_types::{Any, Struct};
use tokio::{sync::mpsc, time::sleep};
use tonic::{
    Code, Request, Status,
    metadata::{AsciiMetadataKey, MetadataMap},
};
use tracing::{info, warn};

use self::connector::XdsConnector;
use super::reload::Reloader;
use crate::{
    engine::rules::Options,
    net::{Address, Backoff},
    server::{
        messages::{
            xds,
            xds::{CONFIG_TYPE, Client, DiscoveryRequest, Node},
        },
        settings::XdsSettings,
        telemetry::Metrics,
    },
};

/// go-control-plane answers a NACK at once with the same response, for as long as it has no other.
const REPEATED_NACK_PAUSE: Duration = Duration::from_secs(1);

pub struct Subscriber {
    connector: XdsConnector,
    node: Node,
    headers: MetadataMap,
    settings: XdsSettings,
    options: Options,
    /// Whether the current stream has brought a response.
    connected: Arc<AtomicBool>,
}

impl Subscriber {
    pub fn new(server: &Address, settings: &XdsSettings, options: Options) -> anyhow::Result<Self> {
        let fields =
            settings.xds_node_metadata.iter().map(|(key, value)| (key.clone(), value.clone().into()));
        Ok(Self {
            connector: XdsConnector::new(server, settings)?,
            node: Node {
                id: settings.xds_node_id.clone(),
                metadata: Some(Struct { fields: fields.collect() }),
            },
            headers: headers(&settings.xds_headers)?,
            settings: settings.clone(),
            options,
            connected: Arc::default(),
        })
    }

    pub fn keep_subscribed(
        self,
        reloader: Arc<Reloader>,
        metrics: &Metrics,
    ) -> impl Future<Output = ()> + use<> {
        let connected = self.connected.clone();
        let help = "1 while the control plane's stream is up.";
        metrics.gauge("ratelimitd_xds_connected", help, move || connected.load(Relaxed).into());
        async move {
            let mut backoff = Backoff::new(self.settings.xds_backoff, self.settings.xds_max_backoff);
            loop {
                let Err(error) = self.subscribe(&reloader).await;
                warn!(
                    error = format!("{error:#}"),
                    "no stream from the control plane; the rules stay as they are"
                );
                if self.connected.swap(false, Relaxed) {
                    backoff.reset();
                }
                backoff.wait().await;
            }
        }
    }

    async fn subscribe(&self, reloader: &Arc<Reloader>) -> anyhow::Result<Infallible> {
        let mut client = Client::new(self.connector.channel().await?)
            .max_decoding_message_size(self.settings.xds_max_bytes);
        // The version starts empty on every stream, because a restarted control plane counts anew.
        let mut next = DiscoveryRequest {
            node: Some(self.node.clone()),
            type_url: CONFIG_TYPE.to_owned(),
            ..DiscoveryRequest::default()
        };
        let (sender, mut receiver) = mpsc::channel(1);
        sender.send(next.clone()).await?;
        let mut call = Request::new(stream::poll_fn(move |context| receiver.poll_recv(context)));
        *call.metadata_mut() = self.headers.clone();
        let mut responses = client.stream_aggregated_resources(call).await.map_err(explain)?.into_inner();

        let mut refused: Option<(Arc<[Any]>, String)> = None;
        loop {
            let response = responses.message().await.map_err(explain)?.context("it ended the stream")?;
            if !self.connected.swap(true, Relaxed) {
                info!("connected to the control plane");
            }
            if ![CONFIG_TYPE, ""].contains(&&*response.type_url) {
                warn!(r#type = ?response.type_url, "ignored an xDS response that holds no rules");
                continue;
            }
            let resources = Arc::<[Any]>::from(response.resources);
            let options = self.options;
            let refusal = match refused.take() {
                Some((seen, reason)) if are_the_same(&seen, &resources) => {
                    sleep(REPEATED_NACK_PAUSE).await;
                    Some(reason)
                }
                _ => {
                    let resources = resources.clone();
                    reloader
                        .run(move |reloader| {
                            reloader.reload(rules::compile(&resources, options).map(Into::into))
                        })
                        .await?
                }
            };
            if refusal.is_none() {
                next.version_info = response.version_info;
            }
            next.response_nonce = response.nonce;
            next.error_detail =
                refusal.clone().map(|message| xds::Status { code: Code::InvalidArgument.into(), message });
            refused = refusal.map(|reason| (resources, reason));
            // If the stream is gone, the next read says why.
            let _ = sender.send(next.clone()).await;
        }
    }
}

/// go-control-plane sends resources in another order each time.
fn are_the_same(one: &[Any], other: &[Any]) -> bool {
    let [one, other] = [one, other].map(|resources| {
        let mut sorted: Vec<_> = resources.iter().map(|it| (&it.type_url, &it.value)).collect();
        sorted.sort_unstable();
        sorted
    });
    one == other
}

fn explain(status: Status) -> anyhow::Error {
    let remedy = if status.code() == Code::OutOfRange { "; see --xds-max-bytes" } else { "" };
    let root = anyhow::Chain::new(&status).skip(1).last().map(|cause| format!(": {cause}"));
    anyhow!("{:?} {:?}{}{remedy}", status.code(), status.message(), root.unwrap_or_default())
}

fn headers(entries: &[String]) -> anyhow::Result<MetadataMap> {
    let mut headers = MetadataMap::new();
    for (index, entry) in entries.iter().enumerate() {
        let parse = |(name, value): (&str, &str)| {
            Some((name.trim().parse::<AsciiMetadataKey>().ok()?, value.trim().parse().ok()?))
        };
        let (name, value) = entry.split_once(':').and_then(parse).with_context(|| {
            format!(
                "xDS header {} is not NAME:VALUE in plain text, with a name not ending in -bin",
                index + 1
            )
        })?;
        headers.append(name, value);
    }
    Ok(headers)
}
