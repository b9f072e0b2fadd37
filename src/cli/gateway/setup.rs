//! All that a gateway's configuration is printed from.

use std::{net::SocketAddr, time::Duration};

use anyhow::ensure;
use ipnet::IpNet;

use super::{needs::Needs, text};
use crate::{engine::rules::quoted, net::Address};

pub struct Setup {
    pub domain: String,
    pub needs: Needs,
    pub service: Address,
    /// `None` prints only the part to add to a configuration.
    pub standalone: Option<Standalone>,
    pub trusted_proxies: Vec<IpNet>,
    /// Whether requests pass while ratelimitd does not answer.
    pub fails_open: bool,
}

/// What a whole file has besides the call to ratelimitd.
pub struct Standalone {
    pub listen: SocketAddr,
    pub upstream: Address,
    pub access_log: Option<String>,
}

impl Setup {
    /// A name for what the configuration defines. It differs for each domain, so that their parts can be combined.
    pub fn name(&self) -> String {
        format!("ratelimitd-{}", text::label(&self.domain))
    }

    /// The comment that starts a configuration.
    pub fn title(&self, gateway: &str) -> String {
        format!(
            "# Limits requests by the rules of the domain {}. `ratelimitd gateway {gateway}` printed this.\n",
            text::yaml(&self.domain)
        )
    }

    pub fn auth_path(&self) -> String {
        format!("/auth/{}", text::path_segment(&self.domain))
    }

    /// The same, for a proxy that sends all of X-Forwarded-For and cannot pick the client from it.
    pub fn auth_path_with_trusted_proxies(&self) -> String {
        if self.trusted_proxies.is_empty() {
            return self.auth_path();
        }
        format!("{};trusted_proxies={}", self.auth_path(), self.trusted_list(",").replace('/', "%2F"))
    }

    pub fn trusted_list(&self, separator: &str) -> String {
        let networks: Vec<_> = self.trusted_proxies.iter().map(IpNet::to_string).collect();
        networks.join(separator)
    }

    /// The whole seconds to wait for an answer: the rules' longest delay, and `margin` for the decision.
    pub fn timeout_seconds(&self, margin: Duration) -> u64 {
        let delay = self.needs.longest_delay.as_ref().map_or(0, |delay| delay.micros);
        delay.div_ceil(1_000_000) + margin.as_secs()
    }

    /// The same for a proxy that asks `/auth`. One that fails closed gains nothing by giving up early.
    pub fn auth_timeout_seconds(&self) -> u64 {
        self.timeout_seconds(Duration::from_secs(if self.fails_open { 2 } else { 30 }))
    }

    /// The headers that a log must have for `replay`. Passwords and tokens in Authorization stay out of it.
    pub fn logged_headers(&self) -> anyhow::Result<Vec<&str>> {
        let headers: Vec<_> = self.needs.headers().filter(|name| *name != "authorization").collect();
        for name in &headers {
            ensure!(
                name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it)),
                "a log's format cannot name the header {}; leave out --access-log",
                quoted(name)
            );
        }
        Ok(headers)
    }
}
