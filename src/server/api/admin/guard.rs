//! Who may call `/api`, which shows callers and changes state. The operator's browser can reach
//! loopback too, so other sites' pages are kept out as well as other machines.

use std::net::{IpAddr, SocketAddr};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS},
    uri::Authority,
};
use tracing::info;

use super::confined;
use crate::{
    engine::confinement::Confinement,
    server::{
        api::bearer,
        settings::{Credential, NamedToken},
        status::page,
        transport::error::HttpError,
    },
};

const NAME_OF_ADMIN_TOKEN: &str = "admin";

const OFF: &str = "the admin API is off, since the admin port is not on loopback; --admin-token turns it on";

/// Whose request this is.
#[derive(Clone, Default)]
pub(super) struct TokenName {
    /// `None` if no token is needed.
    pub name: Option<String>,
    pub read_only: bool,
    pub confinement: Confinement,
}

#[derive(Clone)]
pub struct AdminGuard {
    on_loopback: bool,
    token: Option<Credential>,
    named_tokens: Option<Credential>,
}

impl AdminGuard {
    pub fn new(listener: SocketAddr, token: Option<Credential>, named_tokens: Option<Credential>) -> Self {
        let on_loopback = listener.ip().to_canonical().is_loopback();
        if !on_loopback && token.is_none() && named_tokens.is_none() {
            info!("{OFF}");
        }
        Self { on_loopback, token, named_tokens }
    }

    fn needs_token(&self) -> bool {
        self.token.is_some() || self.named_tokens.is_some()
    }

    /// All under `/api` is guarded. So is all else that has data, while any token is confined: its holder could
    /// otherwise see every domain by sending no token.
    fn guards(&self, path: &str) -> bool {
        let has_confined = |file: &Credential| {
            let is_confined = |named: &NamedToken<'_>| named.confinement.is_confined();
            NamedToken::read_all(&file.current()).is_ok_and(|tokens| tokens.iter().any(is_confined))
        };
        path.starts_with("/api")
            || !page::has_file(path) && self.named_tokens.as_ref().is_some_and(has_confined)
    }

    fn identify(&self, headers: &HeaderMap) -> Option<TokenName> {
        if self.token.as_ref().is_some_and(|token| bearer::has_token(headers, token)) {
            return Some(TokenName { name: Some(NAME_OF_ADMIN_TOKEN.to_owned()), ..TokenName::default() });
        }
        let file = self.named_tokens.as_ref()?.current();
        let named = NamedToken::read_all(&file)
            .ok()?
            .into_iter()
            .find(|named| bearer::carries(headers, named.token))?;
        Some(TokenName {
            name: Some(named.name.to_owned()),
            read_only: !named.may_write,
            confinement: named.confinement,
        })
    }

    fn check(&self, request: &Request) -> Result<TokenName, (StatusCode, &'static str)> {
        let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or(""));
        let require = |holds: bool, status, cause| if holds { Ok(()) } else { Err((status, cause)) };
        require(self.on_loopback || self.needs_token(), StatusCode::FORBIDDEN, OFF)?;

        // HTTP/2 has no Host header.
        let host = header(HOST.as_str()).or(request.uri().authority().map(Authority::as_str)).unwrap_or("");
        let cause = "the Host must be localhost or a loopback address";
        require(!self.on_loopback || names_loopback(host), StatusCode::FORBIDDEN, cause)?;

        let is_ours =
            |origin: &str| origin.split_once("://").is_some_and(|(_, at)| at.eq_ignore_ascii_case(host));
        let same_origin = header(ORIGIN.as_str()).is_none_or(is_ours)
            && matches!(header("sec-fetch-site"), None | Some("same-origin" | "none"));
        require(same_origin, StatusCode::FORBIDDEN, "requests from other sites' pages are refused")?;

        let token = self.identify(request.headers()).unwrap_or_default();
        let has_token = token.name.is_some() || !self.needs_token();
        require(has_token, StatusCode::UNAUTHORIZED, "the admin token is missing or wrong")?;
        let is_allowed = request.method().is_safe() || !token.read_only;
        require(is_allowed, StatusCode::FORBIDDEN, "this token may only read")?;

        // No form can send this type, and no other site's script without a preflight, which fails.
        // The same holds for PUT and DELETE.
        let media_type = header(CONTENT_TYPE.as_str()).and_then(|it| it.split(';').next()).unwrap_or("");
        let deliberate =
            request.method().is_idempotent() || media_type.trim().eq_ignore_ascii_case("application/json");
        require(
            deliberate,
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "a change needs Content-Type: application/json",
        )?;
        Ok(token)
    }
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
    })
}

/// Goes by the path, so that no route under `/api` can be left outside it.
pub(super) async fn layer(State(guard): State<AdminGuard>, mut request: Request, next: Next) -> Response {
    if !guard.guards(request.uri().path()) {
        return next.run(request).await;
    }
    let token = match guard.check(&request) {
        Ok(token) => token,
        Err((status, cause)) => return HttpError::new(status, cause).into_response(),
    };
    if let Err(refusal) = confined::check_route(&token.confinement, request.method(), request.uri()) {
        return refusal.into_response();
    }
    // Before it is made, since a client that hangs up ends this future.
    if !request.method().is_safe() {
        info!(method = %request.method(), path = request.uri().path(), token = token.name, "admin change requested");
    }
    request.extensions_mut().insert(token);
    let mut response = next.run(request).await;
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[cfg(test)]
mod tests {
    use axum::{Router, body::Body, middleware::from_fn_with_state};
    use tower::ServiceExt;

    use super::*;

    async fn status(listener: &str, token: Option<&str>, path: &str, headers: &[(&str, &str)]) -> u16 {
        let guard = AdminGuard::new(
            listener.parse().unwrap(),
            Credential::token("--admin-token", token, None).unwrap(),
            None,
        );
        let router = Router::new().fallback(async || ()).layer(from_fn_with_state(guard, layer));
        let request =
            headers.iter().fold(Request::get(path), |request, (name, value)| request.header(*name, *value));
        router.oneshot(request.body(Body::empty()).unwrap()).await.unwrap().status().as_u16()
    }

    #[tokio::test]
    async fn off_loopback_the_api_needs_a_token_and_is_off_without_one() {
        let host = ("host", "limits.internal:6070");
        let token = ("authorization", "Bearer s3cret");
        for listener in ["0.0.0.0:6070", "[::]:6070", "192.0.2.1:6070"] {
            assert_eq!(status(listener, None, "/api/refused", &[("host", "localhost"), token]).await, 403);
            assert_eq!(status(listener, Some("s3cret"), "/api/refused", &[host]).await, 401);
            assert_eq!(status(listener, Some("s3cret!"), "/api/refused", &[host, token]).await, 401);
            assert_eq!(status(listener, Some("s3cret"), "/api/refused", &[host, token]).await, 200);
            let foreign = [host, token, ("origin", "http://elsewhere.example")];
            assert_eq!(status(listener, Some("s3cret"), "/api/refused", &foreign).await, 403);
            for path in ["/rlconfig", "/stats"] {
                assert_eq!(status(listener, None, path, &[host]).await, 200);
            }
        }
    }
}
