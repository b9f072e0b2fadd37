use http::HeaderName;

use super::values;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Answers")]
pub struct AnswerSettings {
    /// Have the gateway send RateLimit and RateLimit-Policy with admitted requests too
    #[arg(long, env = "RATELIMITD_CLIENT_HEADERS", value_parser = values::switch())]
    pub client_headers: bool,

    /// Leave Retry-After, RateLimit and RateLimit-Policy out of refusals, unless --client-headers is on
    #[arg(long, env = "RATELIMITD_BARE_REFUSALS", value_parser = values::switch())]
    pub bare_refusals: bool,

    /// Give a refusal an application/problem+json body
    #[arg(long, env = "RATELIMITD_PROBLEM_BODY", value_parser = values::switch())]
    pub problem_body: bool,

    /// Have the gateway send the closest limit, what is left of it and its reset, as three headers
    #[arg(long, env = "RATELIMITD_LIMIT_HEADERS", value_parser = values::switch())]
    pub limit_headers: bool,

    /// The name of the header with the limit
    #[arg(long, env = "RATELIMITD_LIMIT_HEADER", value_name = "NAME", default_value = "RateLimit-Limit", value_parser = header_name)]
    pub limit_header: String,

    /// The name of the header with the hits that are left
    #[arg(long, env = "RATELIMITD_REMAINING_HEADER", value_name = "NAME", default_value = "RateLimit-Remaining", value_parser = header_name)]
    pub remaining_header: String,

    /// The name of the header with the seconds until the reset
    #[arg(long, env = "RATELIMITD_RESET_HEADER", value_name = "NAME", default_value = "RateLimit-Reset", value_parser = header_name)]
    pub reset_header: String,

    /// Have the gateway send the closest limit of each unit, as RateLimit-Limit-Minutes, RateLimit-Remaining-Minutes and so on
    #[arg(long, env = "RATELIMITD_PER_UNIT_HEADERS", value_parser = values::switch())]
    pub per_unit_headers: bool,

    /// Have the gateway add the three headers of --limit-headers to the request that it passes on
    #[arg(long, env = "RATELIMITD_REQUEST_HEADERS", value_parser = values::switch())]
    pub request_headers: bool,

    /// The name of the request header with the limit
    #[arg(long, env = "RATELIMITD_REQUEST_LIMIT_HEADER", value_name = "NAME", default_value = "RateLimit-Limit", value_parser = header_name)]
    pub request_limit_header: String,

    /// The name of the request header with the hits that are left
    #[arg(long, env = "RATELIMITD_REQUEST_REMAINING_HEADER", value_name = "NAME", default_value = "RateLimit-Remaining", value_parser = header_name)]
    pub request_remaining_header: String,

    /// The name of the request header with the seconds until the reset
    #[arg(long, env = "RATELIMITD_REQUEST_RESET_HEADER", value_name = "NAME", default_value = "RateLimit-Reset", value_parser = header_name)]
    pub request_reset_header: String,

    /// Hand the gateway the call, and the `metadata` of the rules that it passed, as dynamic metadata
    #[arg(long, env = "RATELIMITD_DYNAMIC_METADATA", value_parser = values::switch())]
    pub dynamic_metadata: bool,
}

/// Envoy writes a name out as it is given.
fn header_name(text: &str) -> Result<String, &'static str> {
    let name: HeaderName = text.parse().map_err(|_| "expected a header's name, such as RateLimit-Limit")?;
    match name.as_str() {
        "connection" | "content-length" | "host" | "transfer-encoding" | "upgrade" => {
            Err("HTTP itself needs this header; choose another name")
        }
        _ => Ok(text.to_owned()),
    }
}
