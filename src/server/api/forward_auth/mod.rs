//! `/auth/DOMAIN`: a proxy asks whether a request may pass. Nearly all of that request is the client's, so
//! only what the rules name is read from it. `/limits/DOMAIN` takes the same request, and charges nothing.

mod request;

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header::CACHE_CONTROL},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use self::request::ForwardedRequest;
use super::JsonGuard;
use crate::engine::{
    decision::Block,
    rules::{ForwardAuth, parse_network},
};
use crate::server::{
    decider::{Answer, Call, Decider, Origin},
    messages::Code,
    transport::{
        AdmissionControl,
        body::{refuse_on_panic, whole_body},
        error::HttpError,
    },
};

const AUTH_PREFIX: &str = "/auth/";
const LIMITS_PREFIX: &str = "/limits/";

/// May follow the domain. That is before anything that a client writes, such as a path or a query.
const TRUSTED_PROXIES: &str = ";trusted_proxies=";

struct AuthRoute {
    decider: &'static Decider,
    guard: JsonGuard,
    shadow_mode: bool,
}

/// What [`translate`] hands to [`decide`].
#[derive(Clone)]
struct Translated(crate::engine::descriptor::Request, HeaderMap);

pub fn route(
    decider: &'static Decider,
    guard: JsonGuard,
    admission: AdmissionControl,
    shadow_mode: bool,
) -> Router {
    let route = Arc::new(AuthRoute { decider, guard, shadow_mode });
    let admission = admission.leak();
    let limits = Router::new()
        .route(&format!("{LIMITS_PREFIX}{{*rest}}"), get(show_limits).with_state(decider))
        .route_layer(from_fn_with_state(admission, whole_body))
        .route_layer(from_fn_with_state(route.clone(), translate_for_limits));
    Router::new()
        .route(&format!("{AUTH_PREFIX}{{*rest}}"), any(decide).with_state(decider))
        .route_layer(from_fn_with_state(shadow_mode, refuse_on_panic))
        .route_layer(from_fn_with_state(admission, whole_body))
        .route_layer(from_fn_with_state(route, translate_for_auth))
        .merge(limits)
}

async fn translate_for_auth(
    State(route): State<Arc<AuthRoute>>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let (inner, deny_status) = translate(&route, AUTH_PREFIX, request)?;
    let mut response = next.run(inner).await;
    // This covers a call that is shed, too.
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        let denied = StatusCode::from_u16(deny_status).unwrap_or(StatusCode::TOO_MANY_REQUESTS);
        *response.status_mut() = if route.shadow_mode { StatusCode::OK } else { denied };
    }
    Ok(response)
}

async fn translate_for_limits(
    State(route): State<Arc<AuthRoute>>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    Ok(next.run(translate(&route, LIMITS_PREFIX, request)?.0).await)
}

/// The request for admission control, and the domain's status for a refusal. That request has no body or headers,
/// since a proxy may pass on the length of a body that it does not send.
fn translate(route: &AuthRoute, prefix: &str, request: Request) -> Result<(Request, u16), HttpError> {
    let (head, _) = request.into_parts();
    route.guard.check_proxy(&head.headers)?;
    let target =
        head.uri.path_and_query().and_then(|it| it.as_str().strip_prefix(prefix)).unwrap_or_default();
    let (domain, own_path) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
    let (domain, networks) = domain.split_once(TRUSTED_PROXIES).unwrap_or((domain, ""));
    let domain: Vec<u8> = percent_decode_str(domain).collect();
    let trusted_proxies = &read_networks(networks)?;
    let (descriptor, deny_status) = {
        let rules = route.decider.rules();
        let domain = rules.domain(&domain);
        let requests = domain.and_then(|domain| Block::ForwardAuth.of(domain));
        let requests = requests
            .ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, "no domain of this name has `requests`"))?;
        let settings = domain.and_then(|domain| domain.forward_auth());
        let trusted_hops = settings.map_or(0, |it| it.trusted_hops);
        let request = ForwardedRequest { head: &head, own_path, trusted_hops, trusted_proxies };
        (request.descriptor(requests), settings.map_or(ForwardAuth::DEFAULT_DENY_STATUS, |it| it.deny_status))
    };

    let mut inner = Request::new(Body::empty());
    *inner.version_mut() = head.version;
    let call = crate::engine::descriptor::Request {
        domain: domain.into(),
        descriptors: vec![descriptor],
        hits_addend: 0,
    };
    inner.extensions_mut().insert(Translated(call, head.headers));
    Ok((inner, deny_status))
}

/// Networks with commas between them, and `%2F` for each slash.
fn read_networks(list: &str) -> Result<Vec<IpNet>, HttpError> {
    let list = percent_decode_str(list).decode_utf8_lossy();
    let networks: Option<_> = list.split(',').filter(|item| !item.is_empty()).map(parse_network).collect();
    networks.ok_or_else(|| HttpError::bad_request("write `trusted_proxies` as 10.0.0.0%2F8,fd00::%2F8"))
}

async fn decide(
    State(decider): State<&'static Decider>,
    Extension(Translated(request, headers)): Extension<Translated>,
) -> Result<Response, HttpError> {
    // A client that could set the deadline could have its call decided without the store.
    let call = Call { deadline: None, ..Call::live(request, Origin::ForwardAuth, headers) };
    let Answer { response, http_headers, .. } =
        decider.answer(call).await.map_err(|error| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    let mut answer = match response.overall_code() {
        Code::Ok => StatusCode::OK.into_response(),
        _ if response.raw_body.is_empty() => {
            (StatusCode::TOO_MANY_REQUESTS, "Too Many Requests\n").into_response()
        }
        _ => (StatusCode::TOO_MANY_REQUESTS, response.raw_body).into_response(),
    };
    for header in http_headers.into_iter().chain(response.response_headers_to_add) {
        if let (Ok(name), Ok(value)) = (header.key.parse::<HeaderName>(), header.value.parse()) {
            answer.headers_mut().insert(name, value);
        }
    }
    Ok(answer)
}

async fn show_limits(
    State(decider): State<&'static Decider>,
    Extension(Translated(request, headers)): Extension<Translated>,
) -> Result<Response, HttpError> {
    let limits = decider.own_limits(Call::live(request, Origin::ForwardAuth, headers)).await;
    // The cause may name the store, and the client reads this answer.
    let limits = limits
        .map_err(|_| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the limits cannot be read now"))?;
    Ok(([(CACHE_CONTROL, "no-store")], Json(limits)).into_response())
}
