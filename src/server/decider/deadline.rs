//! How long a caller says that it will wait.

use std::time::Duration;

use http::HeaderMap;

const GRPC_TIMEOUT: &str = "grpc-timeout";
const ENVOY_TIMEOUT: &str = "x-envoy-expected-rq-timeout-ms";

/// A header that cannot be read is left out, since an error would let the call through. A call has
/// so few headers that a pass over them costs less than hashing two names.
pub(super) fn from_headers(headers: &HeaderMap) -> Option<Duration> {
    let deadlines = headers.iter().filter_map(|(name, value)| match name.as_str() {
        GRPC_TIMEOUT => grpc_timeout(value.to_str().ok()?),
        // Envoy writes 0 for no timeout.
        ENVOY_TIMEOUT => {
            value.to_str().ok()?.parse().ok().filter(|&millis| millis > 0).map(Duration::from_millis)
        }
        _ => None,
    });
    deadlines.min()
}

fn grpc_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let number: u64 = number.parse().ok()?;
    Some(match unit {
        "H" => Duration::from_secs(number.saturating_mul(3_600)),
        "M" => Duration::from_secs(number.saturating_mul(60)),
        "S" => Duration::from_secs(number),
        "m" => Duration::from_millis(number),
        "u" => Duration::from_micros(number),
        "n" => Duration::from_nanos(number),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(grpc: &str, envoy: &str) -> Option<u128> {
        let headers = [(GRPC_TIMEOUT, grpc), (ENVOY_TIMEOUT, envoy)];
        let headers =
            headers.map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap()));
        from_headers(&headers.into_iter().collect()).map(|deadline| deadline.as_millis())
    }

    #[test]
    fn the_shorter_of_the_two_headers_counts() {
        assert_eq!(millis("20m", "50"), Some(20));
        assert_eq!(millis("2S", "50"), Some(50));
        assert_eq!(millis("1M", "0"), Some(60_000));
        assert_eq!(millis("19000u", "soon"), Some(19));
        assert_eq!(millis("m", ""), None);
    }
}
