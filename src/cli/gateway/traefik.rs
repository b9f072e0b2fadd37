//! Traefik's configuration: a middleware for the file provider.

use anyhow::{bail, ensure};

use super::{
    setup::{Setup, Standalone},
    text::{indent, only_if, prefix_lines, yaml},
};
use crate::engine::duration;

/// Traefik answers 500 if forward auth takes this many microseconds, and has no setting for it.
const FIXED_TIMEOUT: u64 = 30_000_000;

pub fn configuration(setup: &Setup) -> anyhow::Result<String> {
    setup.needs.refuse_beyond_forward_auth("Traefik")?;
    if let Some(delay) = setup.needs.longest_delay.as_ref().filter(|delay| delay.micros >= FIXED_TIMEOUT) {
        bail!(
            "{} delays a request for up to {}, and Traefik answers 500 after 30 s; set a `max_delay` below 30s",
            delay.rule,
            duration::in_words(delay.micros)
        );
    }
    ensure!(
        !setup.fails_open,
        "Traefik cannot let requests pass while ratelimitd is down; leave out --when-down, and run several replicas"
    );
    let body = match &setup.standalone {
        Some(standalone) => whole_file(setup, standalone)?,
        None => part(setup),
    };
    Ok(setup.title("traefik") + &body)
}

fn part(setup: &Setup) -> String {
    let name = setup.name();
    let entry_point = only_if(
        !setup.trusted_proxies.is_empty(),
        format!("# The entry point needs:\n#\n{}", prefix_lines(&trusted_proxies(setup), "#   ")),
    );
    let middlewares = indent(&middlewares(setup), 2);
    format!(
        "\
# It is for the file provider. Add {name}@file to the middlewares of each router to limit, after authentication.
{entry_point}\
http:
{middlewares}"
    )
}

fn whole_file(setup: &Setup, standalone: &Standalone) -> anyhow::Result<String> {
    let name = setup.name();
    let listen = standalone.listen;
    let upstream = &standalone.upstream;
    let trusted_proxies = indent(&trusted_proxies(setup), 4);
    let access_log = access_log(setup, standalone)?;
    let middlewares = indent(&middlewares(setup), 2);
    Ok(format!(
        r#"# Save it as traefik.yaml, and start Traefik in that folder: the file names itself for its routes.
global: {{checkNewVersion: false, sendAnonymousUsage: false}}
entryPoints:
  web:
    address: "{listen}"
{trusted_proxies}{access_log}providers:
  file: {{filename: traefik.yaml}}

http:
{middlewares}  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [{name}]
      service: app
  services:
    app:
      loadBalancer:
        servers: [{{url: "http://{upstream}"}}]
"#
    ))
}

fn middlewares(setup: &Setup) -> String {
    let name = setup.name();
    let is_behind_balancers = !setup.trusted_proxies.is_empty();
    let forward_auth = format!(
        r#"    forwardAuth:
      address: "http://{}{}"
      trustForwardHeader: {is_behind_balancers}
"#,
        setup.service,
        setup.auth_path_with_trusted_proxies()
    );
    if !is_behind_balancers {
        return format!("middlewares:\n  {name}:\n{forward_auth}");
    }
    format!(
        r#"middlewares:
  {name}:
    chain: {{middlewares: [{name}-clean, {name}-ask]}}
  # A balancer passes on what a client wrote in these, and Traefik would believe it.
  {name}-clean:
    headers:
      customRequestHeaders: {{X-Forwarded-Method: "", X-Forwarded-Host: "", X-Forwarded-Uri: ""}}
  {name}-ask:
{forward_auth}"#
    )
}

/// The entry point's setting.
fn trusted_proxies(setup: &Setup) -> String {
    let networks = setup.trusted_list(r#"", ""#);
    only_if(!networks.is_empty(), format!("forwardedHeaders: {{trustedIPs: [\"{networks}\"]}}\n"))
}

fn access_log(setup: &Setup, standalone: &Standalone) -> anyhow::Result<String> {
    let Some(path) = &standalone.access_log else { return Ok(String::new()) };
    let path = yaml(path);
    let headers: Vec<_> =
        setup.logged_headers()?.iter().map(|name| format!("{}: keep", yaml(name))).collect();
    let fields = only_if(
        !headers.is_empty(),
        format!("  fields: {{headers: {{names: {{{}}}}}}}\n", headers.join(", ")),
    );
    Ok(format!("accessLog:\n  filePath: {path}\n  format: json\n{fields}"))
}
