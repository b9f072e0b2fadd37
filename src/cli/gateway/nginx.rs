//! nginx's configuration: a server of its own, in front of the site.
//!
//! Inside the site's server, our `auth_request` would replace the site's own, grant access under `satisfy any`,
//! and run again after each `index` or `try_files`.

use super::{
    setup::{Setup, Standalone},
    text::{indent, only_if},
};

pub fn configuration(setup: &Setup) -> anyhow::Result<String> {
    setup.needs.refuse_beyond_forward_auth("nginx")?;
    let body = match &setup.standalone {
        Some(standalone) => whole_file(setup, standalone)?,
        None => part(setup),
    };
    Ok(setup.title("nginx") + &body)
}

fn part(setup: &Setup) -> String {
    let socket = format!("unix:/run/{}.sock", setup.name());
    let listen = "\
listen 80;

# The site's server still does all of this, with what it inherits from the http block.
satisfy all;
allow all;
auth_basic off;
proxy_cache off;
proxy_intercept_errors off;
";
    let blocks = http_blocks(setup, listen, &format!("{socket}:"), "access_log off;\n");
    format!(
        "\
# It goes in the http block. Its server stands in front of your site's, and so changes none of the site's logins.
# Move the site's listen, server_name, ssl_ and real_ip lines to this server, and give the site these instead:
#
#   listen {socket};
#   set_real_ip_from unix:;
#   real_ip_header X-Real-IP;
#   absolute_redirect off;
{blocks}"
    )
}

fn whole_file(setup: &Setup, standalone: &Standalone) -> anyhow::Result<String> {
    let listen = format!("listen {};\n", standalone.listen);
    let blocks = http_blocks(setup, &listen, &standalone.upstream.to_string(), "");
    let blocks = indent(&(access_log(setup, standalone)? + "\n" + &blocks), 4);
    Ok(format!(
        "\
worker_processes auto;
events {{}}

http {{
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
{blocks}}}
"
    ))
}

/// The server that asks ratelimitd and passes requests on to `site`, with the blocks that it refers to.
/// `listen` starts the server, and `for_admitted` has more lines for the requests that pass.
fn http_blocks(setup: &Setup, listen: &str, site: &str, for_admitted: &str) -> String {
    let name = setup.name();
    let prefix = name.replace('-', "_");
    let service = &setup.service;
    let path = setup.auth_path();
    let timeout = setup.auth_timeout_seconds();
    let listen = indent(&(listen.to_owned() + &trusted_proxies(setup)), 4);
    let for_admitted = indent(for_admitted, 8);
    let on_error = only_if(setup.fails_open, "        error_page 502 503 504 = @unlimited;\n");
    let unlimited = only_if(setup.fails_open, "\n    location @unlimited {\n        return 204;\n    }\n");
    format!(
        r#"upstream {name} {{
    server {service} max_fails=0;
    keepalive 32;
    keepalive_timeout 20s;
}}

map $http_host ${prefix}_port {{
    "~(:[0-9]+)$" $1;
}}

# After any other upgrade, such as h2c, requests would pass unseen.
map $http_upgrade ${prefix}_upgrade {{
    ~*^websocket$ upgrade;
}}

server {{
{listen}
    # The site has its own limits, and gets every header.
    client_max_body_size 0;
    ignore_invalid_headers off;
    underscores_in_headers on;
    proxy_http_version 1.1;

    location / {{
        auth_request /.ratelimitd;
        auth_request_set $limit_state $upstream_http_ratelimit;
        auth_request_set $limit_policy $upstream_http_ratelimit_policy;
        auth_request_set $limit_retry_after $upstream_http_retry_after;
        auth_request_set $limit_queued $upstream_http_x_ratelimit_queued;
        error_page 403 = @refused;
        add_header RateLimit $limit_state always;
        add_header RateLimit-Policy $limit_policy always;
{for_admitted}
        proxy_pass http://{site};
        proxy_set_header Host $host${prefix}_port;
        proxy_set_header X-Real-IP $remote_addr;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_set_header X-Forwarded-Proto $scheme;
        proxy_set_header Upgrade $http_upgrade;
        proxy_set_header Connection ${prefix}_upgrade;
        proxy_pass_header Server;
        proxy_request_buffering off;
        proxy_buffering off;
        proxy_read_timeout 1h;
    }}

    location = /.ratelimitd {{
        internal;
        proxy_pass http://{name}{path};
        proxy_pass_request_body off;
        proxy_set_header Connection "";
        proxy_set_header Content-Length "";
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_set_header X-Forwarded-Method $request_method;
        proxy_set_header X-Forwarded-Host $host;
        proxy_set_header X-Forwarded-Uri $request_uri;
        proxy_connect_timeout 2s;
        proxy_read_timeout {timeout}s;
        # To ask again after a late answer would charge the request twice.
        proxy_next_upstream error;
        proxy_intercept_errors on;
        error_page 429 = @over_limit;
{on_error}    }}

    # auth_request takes only a 403 for a refusal.
    location @over_limit {{
        return 403;
    }}

    location @refused {{
        add_header Retry-After $limit_retry_after always;
        add_header RateLimit $limit_state always;
        add_header RateLimit-Policy $limit_policy always;
        add_header X-RateLimit-Queued $limit_queued always;
        return 429;
    }}
{unlimited}}}
"#
    )
}

fn trusted_proxies(setup: &Setup) -> String {
    if setup.trusted_proxies.is_empty() {
        return String::new();
    }
    let mut lines = "\n# Only these load balancers may name the client.\n".to_owned();
    for network in &setup.trusted_proxies {
        lines += &format!("set_real_ip_from {network};\n");
    }
    lines + "real_ip_header X-Forwarded-For;\nreal_ip_recursive on;\n"
}

fn access_log(setup: &Setup, standalone: &Standalone) -> anyhow::Result<String> {
    let Some(path) = &standalone.access_log else { return Ok("access_log off;\n".to_owned()) };
    let mut lines = r#"log_format replay escape=json
    '{"time":$msec,"request_time":$request_time,"remote_addr":"$remote_addr","remote_user":"$remote_user",'
"#
    .to_owned();
    for name in setup.logged_headers()? {
        lines += &format!("    '\"request.headers.{name}\":\"$http_{}\",'\n", name.replace('-', "_"));
    }
    lines +=
        r#"    '"method":"$request_method","host":"$host","request_uri":"$request_uri","status":$status}';"#;
    Ok(format!("{lines}\naccess_log \"{path}\" replay;\n"))
}
