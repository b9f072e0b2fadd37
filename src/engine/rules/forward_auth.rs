//! A domain's `forward_auth`: the settings of `/auth/DOMAIN`.

use super::{problem::Fault, requests, spec::ForwardAuthSpec};
use crate::engine::requests::Requests;

pub const MAX_TRUSTED_HOPS: u64 = 32;

#[derive(Debug)]
pub struct ForwardAuth {
    /// Its own `descriptors`, which take the place of the domain's `requests`.
    pub requests: Option<Requests>,
    pub deny_status: u16,
    /// How many addresses at the end of X-Forwarded-For are those of our own proxies.
    pub trusted_hops: usize,
}

impl ForwardAuth {
    pub const DEFAULT_DENY_STATUS: u16 = 429;

    pub(super) fn validate(spec: &ForwardAuthSpec) -> Result<Self, Fault> {
        if let Some(status) = spec.deny_status.filter(|status| !matches!(status.value, 403 | 429)) {
            return Err(status
                .span
                .fault("`deny_status` must be 429 or 403", "use 403 for nginx, and 429 for other proxies"));
        }
        if let Some(hops) = spec.trusted_hops.filter(|hops| hops.value > MAX_TRUSTED_HOPS) {
            return Err(hops.span.fault(
                "`trusted_hops` is out of range",
                format!("use a number from 0 to {MAX_TRUSTED_HOPS}"),
            ));
        }
        let has_own_list = !spec.templates.is_empty();
        Ok(Self {
            requests: has_own_list.then(|| requests::validate_own_list(&spec.templates)).transpose()?,
            deny_status: spec.deny_status.map_or(Self::DEFAULT_DENY_STATUS, |status| status.value as u16),
            trusted_hops: spec.trusted_hops.map_or(0, |hops| hops.value as usize),
        })
    }
}
