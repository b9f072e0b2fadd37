//! The status page. Its files hold no data, so they need no token; its scripts ask `/api`.

use axum::{Router, routing::get};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

/// Trusted types make the browser refuse any attempt to put a string into the page as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Each file's path, media type and text.
macro_rules! files {
    ($($module:literal),* $(,)?) => {
        &[
            ("/", "text/html; charset=utf-8", include_str!("status.html")),
            ("/status.css", "text/css; charset=utf-8", include_str!("status.css")),
            $((concat!("/", $module), "text/javascript; charset=utf-8", include_str!($module))),*
        ]
    };
}

/// No name may start with `api`, or the guard would ask for a token.
const FILES: &[(&str, &str, &str)] = files![
    "actions.js",
    "changes.js",
    "client.js",
    "confirm.js",
    "descriptors.js",
    "dom.js",
    "explain.js",
    "format.js",
    "lists.js",
    "login.js",
    "overrides.js",
    "overview.js",
    "patch.js",
    "plot.js",
    "poll.js",
    "queue.js",
    "refused.js",
    "replicas.js",
    "rules.js",
    "state.js",
    "status.js",
    "unmatched.js",
    "usage.js",
];

pub fn has_file(path: &str) -> bool {
    FILES.iter().any(|file| file.0 == path)
}

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, media_type, text)| {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, text)))
    })
}
