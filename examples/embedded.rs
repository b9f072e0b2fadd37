//! An axum server with the limiter as middleware. Each client address gets five requests a minute.
//!
//! ```sh
//! cargo run --example embedded
//! curl -i http://127.0.0.1:3000/
//! ```

use std::{env, error::Error, net::SocketAddr, sync::Arc};

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{StatusCode, header::RETRY_AFTER},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use ratelimitd::{Limiter, Rules};
use tokio::net::TcpListener;

const RULES: &str = "
domain: site
descriptors:
  - key: remote_address
    rate_limit: {algorithm: token_bucket, unit: minute, requests_per_unit: 5}
";

async fn limit(
    State(limiter): State<Arc<Limiter>>,
    Extension(client): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let verdict = limiter.check_one("site", &[("remote_address", client.ip().to_string())], 1);
    if !verdict.admitted {
        return (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, verdict.reset.as_secs())]).into_response();
    }
    if !verdict.delay.is_zero() {
        tokio::time::sleep(verdict.delay).await;
    }
    next.run(request).await
}

async fn serve(listener: TcpListener) -> Result<(), Box<dyn Error + Send + Sync>> {
    let limiter = Arc::new(Limiter::new(Rules::from_yaml(RULES)?));
    let app = Router::new().route("/", get("Hello\n")).layer(from_fn_with_state(limiter, limit));
    // With axum's default features, `axum::serve` and `ConnectInfo` do this for you.
    loop {
        let (stream, client) = listener.accept().await?;
        let service = TowerToHyperService::new(app.clone().layer(Extension(client)));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let listener = TcpListener::bind(env::args().nth(1).as_deref().unwrap_or("127.0.0.1:3000")).await?;
    println!("listening on http://{}/", listener.local_addr()?);
    serve(listener).await
}

#[tokio::test]
async fn the_sixth_request_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(serve(listener));
    let agent =
        ureq::Agent::from(ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build());
    let statuses = tokio::task::spawn_blocking(move || {
        [(); 6].map(|()| agent.get(&url).call().unwrap().status().as_u16())
    });
    assert_eq!(statuses.await.unwrap(), [200, 200, 200, 200, 200, 429]);
}
