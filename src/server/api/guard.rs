//! Who may call `/json`. It charges and refunds as the gRPC port does, so it must be no way round that port.

use http::{HeaderMap, StatusCode, header::ORIGIN};
use tracing::{info, warn};

use super::bearer::{has_token, is_token};
use crate::server::{
    settings::{Credential, GuardSettings, JsonMode},
    transport::error::HttpError,
};

#[derive(Clone)]
pub enum JsonGuard {
    Closed(&'static str),
    Open,
    Token(Credential),
}

impl JsonGuard {
    pub fn new(settings: &GuardSettings) -> anyhow::Result<Self> {
        const NEEDS_TOKEN: &str =
            "/json is off, since gRPC clients need a certificate; --json-token turns it on";
        if settings.json == JsonMode::Off {
            return Ok(Self::Closed("/json is off (--json)"));
        }
        Ok(match settings.token_for_json()? {
            Some(token) => Self::Token(token),
            None if settings.tls_client_ca.is_none() => Self::Open,
            None if settings.json == JsonMode::On => {
                warn!(
                    "gRPC clients need a certificate, but /json is open to all; set --json-token or --json off"
                );
                Self::Open
            }
            None => {
                info!("{NEEDS_TOKEN}");
                Self::Closed(NEEDS_TOKEN)
            }
        })
    }

    pub fn token(&self) -> Option<Credential> {
        if let Self::Token(token) = self { Some(token.clone()) } else { None }
    }

    /// For `/auth`, whose requests carry a client's own `Authorization`, and a browser's headers.
    pub(super) fn check_proxy(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let mut sent =
            headers.get_all("x-ratelimitd-token").into_iter().filter_map(|value| value.to_str().ok());
        match self {
            Self::Closed(reason) => {
                Err(HttpError::new(StatusCode::NOT_FOUND, format!("/auth is off because {reason}")))
            }
            Self::Token(token) if !sent.any(|sent| is_token(sent, token)) => Err(HttpError::new(
                StatusCode::UNAUTHORIZED,
                "the proxy must send the token as x-ratelimitd-token",
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        // Browsers add these, and a page cannot take them off. Node's fetch sends only Sec-Fetch-Mode.
        let from_a_page = headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site");
        match self {
            Self::Closed(reason) => Err(HttpError::new(StatusCode::NOT_FOUND, reason)),
            _ if from_a_page => Err(HttpError::new(
                StatusCode::FORBIDDEN,
                "requests from web pages are refused: this one has Origin or Sec-Fetch-Site",
            )),
            Self::Token(token) if !has_token(headers, token) => {
                Err(HttpError::new(StatusCode::UNAUTHORIZED, "send the token as Authorization: Bearer TOKEN"))
            }
            _ => Ok(()),
        }
    }
}
