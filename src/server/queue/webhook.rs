//! The operator's endpoint. Its URL may hold a secret, and so is in no error.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use hmac::{Hmac, KeyInit, Mac};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{Client, redirect};
use sha2::Sha256;
use url::Url;

use crate::{
    engine::clock,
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

/// An answer other than 2xx.
#[derive(Debug, thiserror::Error)]
#[error("the webhook answered {status}")]
pub struct Declined {
    status: u16,
    /// How long it asks us to wait.
    pub retry_after: Option<Duration>,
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

    /// Succeeds on any 2xx. Any other answer is a [`Declined`].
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
        if !answer.status().is_success() {
            let header = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
            let retry_after = header.and_then(|value| wait_in(value, clock::wall().to_timestamp()));
            return Err(Declined { status: answer.status().as_u16(), retry_after }.into());
        }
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

/// Reads `Retry-After`, which is a number of seconds or a date.
fn wait_in(retry_after: &str, now: Timestamp) -> Option<Duration> {
    let retry_after = retry_after.trim();
    if let Ok(seconds) = retry_after.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(retry_after).ok()?;
    date.duration_since(now).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_that_is_still_to_come() {
        let now = "2027-01-02T12:00:00Z".parse().unwrap();
        let wait = |header| wait_in(header, now).map(|wait| wait.as_millis());
        assert_eq!(wait(" 120"), Some(120_000));
        assert_eq!(wait("1.5"), Some(1_500));
        assert_eq!(wait("Sat, 02 Jan 2027 12:01:00 GMT"), Some(60_000));
        for useless in ["", "soon", "-1", "NaN", "1e99", "Sat, 02 Jan 2027 11:00:00 GMT"] {
            assert_eq!(wait(useless), None, "{useless}");
        }
    }
}
