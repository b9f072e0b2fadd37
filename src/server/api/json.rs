//! `/json`: the gRPC call, as proto3 JSON.

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE, request::Parts};

use super::JsonGuard;
use crate::server::{
    decider::{Answer, Call, DecideError, Decider, Origin},
    messages::{
        Code,
        json::{JsonAnswer, JsonCall, JsonError},
    },
    transport::{
        AdmissionControl,
        body::{refuse_on_panic, within_limits},
        error::HttpError,
    },
};

pub(super) const PATH: &str = "/json";

/// Room for the answer to a call with a few descriptors.
const USUAL_BYTES: usize = 512;

pub struct JsonRoute {
    pub decider: &'static Decider,
    pub guard: JsonGuard,
    pub admission: &'static AdmissionControl,
    pub shadow_mode: bool,
}

impl JsonRoute {
    /// The guard comes first, so that an unauthorised request's body takes no memory.
    pub async fn answer(&self, request: Request<impl HttpBody<Data = Bytes> + Unpin>) -> Response {
        let (head, body) = request.into_parts();
        if let Err(error) = self.guard.check(&head.headers) {
            return error.into_response();
        }
        let handle = |head, body| refuse_on_panic(self.shadow_mode, decide(self.decider, head, body));
        within_limits(self.admission, head, body, handle).await
    }
}

async fn decide(decider: &'static Decider, head: Parts, body: Bytes) -> Result<Response, HttpError> {
    let call = read_call(decider, head, &body)?;
    let Answer { response, http_headers, lease, .. } =
        decider.answer(call).await.map_err(|error| match error {
            DecideError::Invalid(_) => HttpError::new(StatusCode::BAD_REQUEST, error),
            DecideError::Store(_) => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error),
        })?;

    let mut text = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut text, &JsonAnswer(&response))
        .map_err(|error| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    let mut answer = Response::new(Body::from(text));
    if response.overall_code() != Code::Ok {
        *answer.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    }
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    answer.headers_mut().extend(http_headers);
    if let Some(lease) = lease {
        lease.delivered();
    }
    Ok(answer)
}

fn read_call(decider: &Decider, head: Parts, body: &[u8]) -> Result<Call, HttpError> {
    let JsonCall { request, payload, time, timeout } = JsonCall::read(body).map_err(|error| match error {
        JsonError::TooLarge(_) => HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, error),
        _ => HttpError::bad_request(format_args!("the body is {error}")),
    })?;
    if time.is_some() || timeout.is_some() {
        return Err(HttpError::bad_request("`time` and `timeout` are only for `ratelimitd replay`"));
    }
    if head.uri.query().map_or(Ok(false), is_strict)? {
        decider.check_strictly(&request).map_err(HttpError::bad_request)?;
    }
    Ok(Call { payload, ..Call::live(request, Origin::Json, head.headers) })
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
