//! `/auth/DOMAIN`: a proxy asks whether a request may pass. Nearly all of that request is the client's, so
//! only what the rules name is read from it. `/limits/DOMAIN` takes the same request, and charges nothing.

mod request;

use std::borrow::Cow;

use axum::{
    Json, Router,
    body::Body,
    http::{HeaderMap, HeaderName, Request, StatusCode, header::CACHE_CONTROL, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::FutureExt;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use self::request::ForwardedRequest;
use super::JsonGuard;
use crate::engine::{
    decision::Block,
    descriptor,
    rules::{ForwardAuth, parse_network},
};
use crate::server::{
    decider::{Answer, Call, Decider, Origin},
    messages::Code,
    transport::{
        AdmissionControl,
        body::{refuse_on_panic, within_limits},
        error::HttpError,
    },
};

pub(super) const AUTH_PREFIX: &str = "/auth/";
const LIMITS_PREFIX: &str = "/limits/";

/// May follow the domain. That is before anything that a client writes, such as a path or a query.
const TRUSTED_PROXIES: &str = ";trusted_proxies=";

pub struct AuthRoute {
    pub decider: &'static Decider,
    pub guard: JsonGuard,
    pub admission: &'static AdmissionControl,
    pub shadow_mode: bool,
}

impl AuthRoute {
    /// Answers `/auth/DOMAIN`.
    pub async fn answer(&self, head: Parts) -> Response {
        let (request, deny_status) = match self.translate(AUTH_PREFIX, &head) {
            Ok(translated) => translated,
            Err(error) => return error.into_response(),
        };
        let handle = |headers| refuse_on_panic(self.shadow_mode, decide(self.decider, request, headers));
        let mut response = self.within_limits(head, handle).await;
        // This covers a call that is shed, too.
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            let denied = StatusCode::from_u16(deny_status).unwrap_or(StatusCode::TOO_MANY_REQUESTS);
            *response.status_mut() = if self.shadow_mode { StatusCode::OK } else { denied };
        }
        response
    }

    /// Serves `/limits/DOMAIN`.
    pub fn limits_route(&'static self) -> Router {
        let answer = move |head: Parts| async move {
            let (request, _) = self.translate(LIMITS_PREFIX, &head)?;
            let handle =
                |headers| show_limits(self.decider, request, headers).map(IntoResponse::into_response);
            Ok::<_, HttpError>(self.within_limits(head, handle).await)
        };
        Router::new().route(&format!("{LIMITS_PREFIX}{{*rest}}"), get(answer))
    }

    /// Admits a request without its body and headers, since a proxy may pass on the length of a body that it does
    /// not send.
    fn within_limits<F: Future<Output = Response>>(
        &self,
        head: Parts,
        handle: impl FnOnce(HeaderMap) -> F,
    ) -> impl Future<Output = Response> {
        let Parts { version, headers, .. } = head;
        let (mut bare, ()) = Request::new(()).into_parts();
        bare.version = version;
        within_limits(self.admission, bare, Body::empty(), |_, _| handle(headers))
    }

    /// The call that stands for a request, and the domain's status for a refusal.
    fn translate(&self, prefix: &str, head: &Parts) -> Result<(descriptor::Request, u16), HttpError> {
        self.guard.check_proxy(&head.headers)?;
        let target =
            head.uri.path_and_query().and_then(|it| it.as_str().strip_prefix(prefix)).unwrap_or_default();
        let (name, own_path) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
        let (name, networks) = name.split_once(TRUSTED_PROXIES).unwrap_or((name, ""));
        let name = Cow::from(percent_decode_str(name)).into_owned();
        let trusted_proxies = &read_networks(networks)?;

        let rules = self.decider.rules();
        let domain = rules.domain(&name);
        let requests = domain
            .and_then(|domain| Block::ForwardAuth.of(domain))
            .ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, "no domain of this name has `requests`"))?;
        let settings = domain.and_then(|domain| domain.forward_auth());
        let trusted_hops = settings.map_or(0, |it| it.trusted_hops);
        let descriptor =
            ForwardedRequest { head, own_path, trusted_hops, trusted_proxies }.descriptor(requests);
        let deny_status = settings.map_or(ForwardAuth::DEFAULT_DENY_STATUS, |it| it.deny_status);
        Ok((
            descriptor::Request { domain: name.into(), descriptors: vec![descriptor], hits_addend: 0 },
            deny_status,
        ))
    }
}

/// Networks with commas between them, and `%2F` for each slash.
fn read_networks(list: &str) -> Result<Vec<IpNet>, HttpError> {
    let list = percent_decode_str(list).decode_utf8_lossy();
    let networks: Option<_> = list.split(',').filter(|item| !item.is_empty()).map(parse_network).collect();
    networks.ok_or_else(|| HttpError::bad_request("write `trusted_proxies` as 10.0.0.0%2F8,fd00::%2F8"))
}

async fn decide(
    decider: &'static Decider,
    request: descriptor::Request,
    headers: HeaderMap,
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
    answer.headers_mut().extend(http_headers);
    for header in response.response_headers_to_add {
        if let (Ok(name), Ok(value)) = (header.key.parse::<HeaderName>(), header.value.try_into()) {
            answer.headers_mut().insert(name, value);
        }
    }
    Ok(answer)
}

async fn show_limits(
    decider: &'static Decider,
    request: descriptor::Request,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let limits = decider.own_limits(Call::live(request, Origin::ForwardAuth, headers)).await;
    // The cause may name the store, and the client reads this answer.
    let limits = limits
        .map_err(|_| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the limits cannot be read now"))?;
    Ok(([(CACHE_CONTROL, "no-store")], Json(limits)).into_response())
}
