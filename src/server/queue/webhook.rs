//! The operator's endpoint. Its URL may hold a secret, and so is in no error.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use hmac::{Hmac, KeyInit, Mac};
use http::header::CONTENT_TYPE;
use reqwest::{Client, redirect};
use sha2::Sha256;
use url::Url;

use crate::{
    net::tls::ClientTls,
    server::settings::{Credential, QueueSettings},
};

/// Reading the answer lets the connection be used again. It is not worth more than this.
const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_ANSWER_TIME: Duration = Duration::from_millis(20);

pub struct Webhook {
    client: Client,
    url: Url,
    secret: Option<Credential>,
}

/// An empty variable is the same as none.
pub fn address(settings: &QueueSettings) -> Option<&str> {
    settings.overflow_webhook.as_deref().map(str::trim).filter(|url| !url.is_empty())
}

impl Webhook {
    pub fn new(
        flag: &str,
        url: &str,
        settings: &QueueSettings,
        secret: Option<Credential>,
    ) -> anyhow::Result<Self> {
        let expected = || format!("{flag} must be a URL that starts with http:// or https://");
        let url = Url::parse(url).with_context(expected)?;
        ensure!(matches!(url.scheme(), "http" | "https"), expected());
        let tls = ClientTls { ca: settings.overflow_tls_ca.clone(), ..ClientTls::default() };
        let client = Client::builder()
            .tls_backend_preconfigured(tls.config().context("--overflow-tls-ca")?)
            .redirect(redirect::Policy::none())
            .no_proxy()
            .timeout(settings.overflow_timeout)
            .user_agent(concat!("ratelimitd/", env!("CARGO_PKG_VERSION")))
            .build()?;
        Ok(Self { client, url, secret })
    }

    /// Succeeds on any 2xx.
    pub async fn post(&self, id: &str, body: Vec<u8>) -> anyhow::Result<()> {
        let mut request = self.client.post(self.url.clone());
        request = request.header(CONTENT_TYPE, "application/json").header("idempotency-key", id);
        if let Some(secret) = &self.secret {
            let signer = Hmac::<Sha256>::new_from_slice(secret.current().as_bytes())?;
            let digest = signer.chain_update(&body).finalize().into_bytes();
            let hex: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
            request = request.header("x-ratelimit-signature", format!("sha256={hex}"));
        }
        let mut answer = request.body(body).send().await.map_err(|error| match error.is_timeout() {
            true => anyhow!("no answer within --overflow-timeout"),
            false => anyhow!("{}", anyhow!(error.without_url()).root_cause()),
        })?;
        ensure!(answer.status().is_success(), "the webhook answered {}", answer.status().as_u16());
        let read = async {
            let mut bytes = 0;
            while let (true, Ok(Some(chunk))) = (bytes < MAX_ANSWER_BYTES, answer.chunk().await) {
                bytes += chunk.len();
            }
        };
        let _ = tokio::time::timeout(MAX_ANSWER_TIME, read).await;
        Ok(())
    }
}
