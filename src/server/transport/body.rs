//! Admission control for HTTP: reads a request's whole body before its handler runs, and counts the answer
//! until it is written.

use std::panic::AssertUnwindSafe;

use axum::{
    Json,
    body::to_bytes,
    extract::{Request, State},
    http::{StatusCode, Version},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use serde_json::json;

use super::{
    admission::{AdmissionControl, AdmissionError, BodyLimit, SMALL_CALL_BYTES},
    error::HttpError,
    outgoing::Outgoing,
};

const BODY_LIMIT: BodyLimit = BodyLimit { bytes: 4 << 20, measure: <[u8]>::len };

/// Marks an answer that is made as it is read, and so needs little memory however long it is.
#[derive(Clone)]
pub struct Streamed;

/// Runs a request's handler within the port's limits.
pub async fn whole_body(
    State(admission): State<&'static AdmissionControl>,
    request: Request,
    next: Next,
) -> Response {
    answer(admission, request, next).await.unwrap_or_else(refusal)
}

async fn answer(
    admission: &'static AdmissionControl,
    request: Request,
    next: Next,
) -> Result<Response, AdmissionError> {
    let (head, body) = request.into_parts();
    let is_http2 = head.version == Version::HTTP_2;
    let (body, mut permit) = admission.receive(&head.headers, body, BODY_LIMIT).await?;
    let (head, body) = next.run(Request::from_parts(head, body.into())).await.into_parts();
    if head.extensions.get::<Streamed>().is_some() {
        return Ok(Response::from_parts(head, body));
    }
    let mut body = to_bytes(body, usize::MAX).await.or(Err(AdmissionError::Broken))?;
    // HTTP/1 has one answer at a time on a connection, so the limit on connections bounds the small ones.
    if is_http2 || body.len() > SMALL_CALL_BYTES {
        permit.count_answer(body.len())?;
        body = Outgoing::new(body, permit).into_bytes();
    }
    Ok(Response::from_parts(head, body.into()))
}

/// A call that panics is refused, since a client may take an error for leave to go ahead.
pub async fn refuse_on_panic(State(shadow_mode): State<bool>, request: Request, next: Next) -> Response {
    AssertUnwindSafe(next.run(request)).catch_unwind().await.unwrap_or_else(|_| {
        let (status, code) =
            if shadow_mode { (StatusCode::OK, "OK") } else { (StatusCode::TOO_MANY_REQUESTS, "OVER_LIMIT") };
        (status, Json(json!({"overallCode": code, "error": "an internal error"}))).into_response()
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
