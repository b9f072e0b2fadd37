//! Readers for the kinds of value that several flags take.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use clap::builder::BoolishValueParser;

use crate::engine::duration;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    duration::parse(text).ok_or("expected a duration with its unit, such as 250ms, 5s or 1m")
}

pub fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or("expected a duration above 0")
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    const EXPECTED: &str = "expected HOST:PORT, such as 127.0.0.1:8081, [::]:8081 or :8081";
    if let Some(port) = text.strip_prefix(':').and_then(|port| port.parse().ok()) {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    text.to_socket_addrs().map_err(|_| EXPECTED)?.min_by_key(SocketAddr::is_ipv6).ok_or(EXPECTED)
}

pub fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).ok_or("expected a number from 0 to 1")
}

/// Lets a switch's variable say `1`, `yes` or `on` as well as `true`.
pub fn switch() -> BoolishValueParser {
    BoolishValueParser::new()
}
