//! Admission control for HTTP: reads a request's whole body before its handler runs, and counts the answer
//! until it is written.

use std::panic::AssertUnwindSafe;

use axum::{
    Json,
    body::to_bytes,
    extract::{Request, State},
    http::{StatusCode, Version, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::FutureExt;
use http_body::Body;
use serde_json::json;

use super::{
    admission::{AdmissionControl, AdmissionError, BodyLimit, Permit, SMALL_CALL_BYTES},
    error::HttpError,
    outgoing::Outgoing,
};

const BODY_LIMIT: BodyLimit = BodyLimit { bytes: 4 << 20, measure: <[u8]>::len };

/// Marks an answer that is made as it is read, and so needs little memory however long it is.
#[derive(Clone)]
pub struct Streamed;

/// [`within_limits`] as a layer of a router.
pub async fn whole_body(
    State(admission): State<&'static AdmissionControl>,
    request: Request,
    next: Next,
) -> Response {
    let (head, body) = request.into_parts();
    within_limits(admission, head, body, |head, body| next.run(Request::from_parts(head, body.into()))).await
}

/// Runs a request's handler within the port's limits.
pub async fn within_limits<F: Future<Output = Response>>(
    admission: &'static AdmissionControl,
    head: Parts,
    body: impl Body<Data = Bytes> + Unpin,
    handle: impl FnOnce(Parts, Bytes) -> F,
) -> Response {
    let (body, permit) = match admission.receive(&head.headers, body, BODY_LIMIT).await {
        Ok(admitted) => admitted,
        Err(error) => return refusal(error),
    };
    let is_http2 = head.version == Version::HTTP_2;
    let response = handle(head, body).await;
    // HTTP/1 has one answer at a time on a connection, so the limit on connections bounds the small ones.
    let is_small = response.size_hint().upper().is_some_and(|bytes| bytes <= SMALL_CALL_BYTES as u64);
    if is_small && !is_http2 || response.extensions().get::<Streamed>().is_some() {
        return response;
    }
    counted(response, permit).await.unwrap_or_else(refusal)
}

/// The answer, which keeps the permit until it is written.
async fn counted(response: Response, mut permit: Permit) -> Result<Response, AdmissionError> {
    let (head, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.or(Err(AdmissionError::Broken))?;
    permit.count_answer(body.len())?;
    Ok(Response::from_parts(head, Outgoing::new(body, permit).into_bytes().into()))
}

/// A call that panics is refused, since a client may take an error for leave to go ahead.
pub fn refuse_on_panic(
    shadow_mode: bool,
    deciding: impl Future<Output = Result<Response, HttpError>>,
) -> impl Future<Output = Response> {
    AssertUnwindSafe(deciding).catch_unwind().map(move |decided| match decided {
        Ok(answer) => answer.into_response(),
        Err(_) => {
            let (status, code) = if shadow_mode {
                (StatusCode::OK, "OK")
            } else {
                (StatusCode::TOO_MANY_REQUESTS, "OVER_LIMIT")
            };
            (status, Json(json!({"overallCode": code, "error": "an internal error"}))).into_response()
        }
    })
}

/// The answer to a request that was not admitted.
fn refusal(error: AdmissionError) -> Response {
    let status = match error {
        AdmissionError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        AdmissionError::TooSlow(_) => StatusCode::REQUEST_TIMEOUT,
        AdmissionError::Broken | AdmissionError::NotGzip => StatusCode::BAD_REQUEST,
        AdmissionError::NoPermit(_) | AdmissionError::NoMemory => {
            let answer = json!({"overallCode": "OVER_LIMIT", "error": error.to_string()});
            return (StatusCode::TOO_MANY_REQUESTS, Json(answer)).into_response();
        }
    };
    HttpError::new(status, error).into_response()
}
