//! `/json`: the gRPC call, as proto3 JSON.

use std::{convert::Infallible, future, sync::Arc};

use axum::{
    Json,
    body::Bytes,
    extract::{DefaultBodyLimit, RawQuery, Request, State},
    http::{HeaderMap, StatusCode},
    middleware::{from_fn_with_state, map_request},
    response::{IntoResponse, Response},
    routing::{MethodRouter, any},
};

use super::JsonGuard;
use crate::server::{
    decider::{Answer, Call, DecideError, Decider, Origin},
    messages,
    messages::{Code, TooLarge, json},
    transport::{
        AdmissionControl,
        body::{refuse_on_panic, whole_body},
        error::HttpError,
    },
};

/// The guard comes first, so that an unauthorised request's body takes no memory.
pub(super) fn route(
    decider: &'static Decider,
    guard: JsonGuard,
    admission: AdmissionControl,
    shadow_mode: bool,
) -> MethodRouter {
    let guard = Arc::new(guard);
    let check = move |request: Request| future::ready(guard.check(request.headers()).map(|()| request));
    any(decide)
        .layer::<_, Infallible>(from_fn_with_state(shadow_mode, refuse_on_panic))
        .layer::<_, Infallible>(DefaultBodyLimit::disable())
        .layer::<_, Infallible>(from_fn_with_state(admission.leak(), whole_body))
        .layer(map_request(check))
        .with_state(decider)
}

async fn decide(
    State(decider): State<&'static Decider>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, HttpError> {
    let (object, payload) = json::object_and_payload(&body).map_err(|error| {
        HttpError::new(StatusCode::BAD_REQUEST, format!("the body is not a JSON object: {error}"))
    })?;
    let request = json::request(object).map_err(|error| {
        HttpError::new(
            if error.is::<TooLarge>() { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST },
            error,
        )
    })?;

    if is_strict(query.as_deref().unwrap_or_default())? {
        decider.check_strictly(&request).map_err(HttpError::bad_request)?;
    }

    let call = Call { payload, ..Call::live(request, Origin::Json, headers) };
    let Answer { response, http_headers, lease, .. } =
        decider.answer(call).await.map_err(|error| match error {
            DecideError::Invalid(_) => HttpError::new(StatusCode::BAD_REQUEST, error),
            DecideError::Store(_) => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error),
        })?;
    let parse = |header: messages::HeaderValue| Some((header.key.parse().ok()?, header.value.parse().ok()?));
    let headers: HeaderMap = http_headers.into_iter().filter_map(parse).collect();
    let status =
        if response.overall_code() == Code::Ok { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS };
    let answer = json::response(&response)
        .map_err(|error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    lease.inspect(|lease| lease.delivered());
    Ok((status, headers, Json(answer)).into_response())
}

/// Other parameters are ignored, as the Go service ignores all.
fn is_strict(query: &str) -> Result<bool, HttpError> {
    let mut parameters = url::form_urlencoded::parse(query.as_bytes());
    match parameters.find(|(name, _)| name == "strict").as_ref().map(|(_, value)| &**value) {
        None | Some("false" | "0") => Ok(false),
        Some("true" | "1") => Ok(true),
        Some(_) => Err(HttpError::bad_request("`strict` must be true or false")),
    }
}
