//! nginx's part, added as its comment says to sites that have logins, headers and redirects of their own.

use tempfile::TempDir;

use super::running::{APP, Gateway, Kind, Request, printed_for, unused_address};
use crate::support::{service::Service, temp_dir, write_file};

const RULES: &str = r#"
domain: shop
requests:
  descriptors: ["remote_address={client_ip}"]
  routes: [{path: /healthz, exempt: true}]
descriptors:
  - {key: remote_address, rate_limit: {unit: day, requests_per_unit: 10, algorithm: token_bucket}}
"#;

/// `ada:secret`
const CREDENTIALS: &str = "Basic YWRhOnNlY3JldA==";

struct Site {
    gateway: Gateway,
    service: Service,
    _folder: TempDir,
}

impl Site {
    /// In the lines, `FOLDER` has `index.html` and `passwords`, and `APP` is the application.
    fn start(http_lines: &str, server_lines: &str) -> Self {
        let service = Service::with_rules(RULES);
        let folder = temp_dir();
        let path = folder.path().display().to_string();
        write_file(&folder.path().join("index.html"), "the index");
        write_file(&folder.path().join("passwords"), "ada:{PLAIN}secret\n");
        let address = unused_address();
        let part = printed_for(Kind::Nginx, &service, "shop", &[])
            .replace("listen 80;", &format!("listen {address};"))
            .replace("unix:/run/", &format!("unix:{path}/"));
        let advised: Vec<_> = part.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
        let advised = advised.join("\n");
        let configuration = format!(
            "events {{}}
            http {{
                access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
                scgi_temp_path t;
                {http_lines}
                {part}
                server {{
                    {advised}
                    location = /healthz {{ return 200; }}
                    {server_lines}
                }}
            }}"
        );
        let configuration = configuration.replace("FOLDER", &path).replace("APP", &APP.to_string());
        Self { gateway: Gateway::run(Kind::Nginx, &configuration, address), service, _folder: folder }
    }

    fn status(&self, request: Request) -> u16 {
        self.gateway.send(&request).status()
    }

    fn charged(&self) -> f64 {
        self.service.metrics().sum("ratelimitd_hits_allowed_total", &[("rule", "remote_address")])
    }
}

fn get() -> Request {
    Request::new("GET /")
}

#[test]
fn the_sites_own_auth_request_still_decides() {
    let locations = "
        location / { proxy_pass http://APP; }
        location = /session { internal; if ($http_cookie != session=1) { return 401; } return 204; }";
    for (in_http, in_server) in [("", "auth_request /session;"), ("auth_request /session;", "")] {
        let site = Site::start(in_http, &format!("{in_server} {locations}"));
        assert_eq!(site.status(get()), 401);
        assert_eq!(site.status(get().header("cookie", "session=1")), 200);
        assert_eq!(site.status(Request::new("GET /session").header("cookie", "session=1")), 404);
    }
}

#[test]
fn satisfy_any_admits_exactly_whom_it_did_and_all_are_limited() {
    let access = "satisfy any; allow 127.0.0.1; allow 127.0.2.1; deny all;
        auth_basic shop; auth_basic_user_file FOLDER/passwords;";
    for (in_http, in_server) in [("", access), (access, "")] {
        let site = Site::start(in_http, &format!("{in_server} location / {{ proxy_pass http://APP; }}"));
        let stranger = || get().sent_from("127.0.2.2");
        assert_eq!(site.status(stranger()), 401);
        assert_eq!(
            site.status(stranger().header("x-real-ip", "127.0.2.1").header("x-forwarded-for", "127.0.2.1")),
            401
        );
        assert_eq!(site.status(stranger().header("authorization", CREDENTIALS)), 200);
        let statuses: [u16; 11] = site.gateway.statuses(&get().sent_from("127.0.2.1"));
        assert_eq!(statuses[8..], [200, 200, 429]);
    }
}

#[test]
fn a_denied_address_gets_the_sites_403_even_with_a_cache() {
    let cache = "proxy_cache_path FOLDER/cache keys_zone=all:1m; proxy_cache all; proxy_cache_valid 1h;";
    let site = Site::start(cache, "deny 127.0.2.2; location / { proxy_pass http://APP; }");
    assert_eq!(site.status(get()), 200);
    assert_eq!(site.status(get().sent_from("127.0.2.2")), 403);
    assert_eq!(site.charged(), 2.0);
}

#[test]
fn no_header_is_dropped_or_doubled() {
    let location = "location / { proxy_pass http://APP; proxy_set_header Host $http_host; }";
    let header = "add_header X-Frame-Options DENY always;";
    for (in_http, in_server) in [("", header), (header, "")] {
        let site =
            Site::start(&format!("{in_http} underscores_in_headers on;"), &format!("{in_server} {location}"));
        let answer = site.gateway.send(&get().host("shop.test:8443").header("x_trace", "1"));
        assert_eq!(answer.headers("x-frame-options"), ["DENY"]);
        assert_eq!(answer.headers("ratelimit").len(), 1);
        assert!(
            answer.body.contains("\nHost: shop.test:8443\n") && answer.body.contains("\nx_trace: 1"),
            "{answer:?}"
        );
    }
}

#[test]
fn index_and_try_files_are_charged_once() {
    let site =
        Site::start("", "root FOLDER; index index.html; location /app { try_files $uri /index.html; }");
    for path in ["GET /", "GET /app/cart"] {
        assert_eq!(site.gateway.send(&Request::new(path)).body, "the index");
    }
    assert_eq!(site.charged(), 2.0);
}
