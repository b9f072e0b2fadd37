//! Caddy's configuration: a snippet that a site imports.

use anyhow::ensure;

use super::{
    setup::{Setup, Standalone},
    text::{label, only_if, prefix_lines},
};

pub fn configuration(setup: &Setup) -> anyhow::Result<String> {
    setup.needs.refuse_beyond_forward_auth("Caddy")?;
    ensure!(
        !setup.domain.contains('/'),
        "Caddy cannot put a domain that has a `/` in a URL; give the domain another name"
    );
    let mut blocks = Vec::new();
    let options = only_if(setup.standalone.is_some(), "admin off\n") + &server_options(setup);
    if !options.is_empty() {
        blocks.push(format!("{{\n{}}}\n", prefix_lines(&options, "\t")));
    }
    blocks.push(snippet(setup));
    if setup.fails_open {
        blocks.push(relay(setup));
    }
    let advice = match &setup.standalone {
        Some(standalone) => {
            blocks.push(site(setup, standalone));
            String::new()
        }
        None => format!(
            "# Put it at the top of your Caddyfile, and write `import {}` in each site to limit.\n{}",
            setup.name(),
            only_if(!options.is_empty(), "# If you have global options, add them to the first block.\n")
        ),
    };
    Ok(setup.title("caddy") + &advice + &blocks.join("\n"))
}

fn server_options(setup: &Setup) -> String {
    let networks = setup.trusted_list(" ");
    let trusted = format!(
        "\
# Only these load balancers may name the client.
trusted_proxies static {networks}
trusted_proxies_strict
"
    );
    let header_size = "\
# Or a client could break the call to ratelimitd with larger headers than it takes, and so pass.
max_header_size 32KB
";
    let options = only_if(!networks.is_empty(), trusted) + &only_if(setup.fails_open, header_size);
    only_if(!options.is_empty(), format!("servers {{\n{}}}\n", prefix_lines(&options, "\t")))
}

fn snippet(setup: &Setup) -> String {
    let name = setup.name();
    let path = setup.auth_path();
    let target = if setup.fails_open { relay_socket(setup) } else { setup.service.to_string() };
    let timeouts = only_if(!setup.fails_open, timeouts(setup));
    format!(
        "\
({name}) {{
	forward_auth {target} {{
		# The `?` keeps the client's query out of this URL.
		uri {path}?
		header_up X-Forwarded-For {{client_ip}}
		header_up X-Forwarded-Uri {{http.request.orig_uri}}
{timeouts}	}}
}}
"
    )
}

/// A site between `forward_auth` and ratelimitd, which turns a failure into a pass. A second upstream cannot do
/// that: Caddy would try ratelimitd again first, and so charge the request twice.
fn relay(setup: &Setup) -> String {
    let socket = relay_socket(setup);
    let service = &setup.service;
    let timeouts = timeouts(setup);
    format!(
        "\
# Asks ratelimitd once, and lets the request pass if that fails.
http:// {{
	bind {socket}
	reverse_proxy {service} {{
		header_up X-Forwarded-For {{header.X-Forwarded-For}}
		header_up X-Forwarded-Host {{header.X-Forwarded-Host}}
{timeouts}		@unavailable status 503
		handle_response @unavailable {{
			respond 204
		}}
	}}
	handle_errors {{
		respond 204
	}}
}}
"
    )
}

/// An abstract socket, which needs neither a port nor a folder. Two Caddys on one machine get different ones.
fn relay_socket(setup: &Setup) -> String {
    let listen = setup.standalone.as_ref().map(|it| it.listen.to_string()).unwrap_or_default();
    format!("unix/@{}-{}", setup.name(), label(&format!("{} {listen}", setup.service)))
}

fn timeouts(setup: &Setup) -> String {
    let seconds = setup.auth_timeout_seconds();
    format!(
        "\t\ttransport http {{\n\t\t\tdial_timeout 2s\n\t\t\tresponse_header_timeout {seconds}s\n\t\t}}\n"
    )
}

fn site(setup: &Setup, standalone: &Standalone) -> String {
    let name = setup.name();
    let port = standalone.listen.port();
    let host = standalone.listen.ip();
    let upstream = &standalone.upstream;
    let log = match &standalone.access_log {
        Some(path) => format!("\tlog {{\n\t\toutput file \"{path}\"\n\t}}\n"),
        None => String::new(),
    };
    format!(
        "\
http://:{port} {{
	bind {host}
{log}	import {name}
	reverse_proxy {upstream}
}}
"
    )
}
