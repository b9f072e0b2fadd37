//! Ports, and TLS on the gRPC port.

use socket2::{Domain, Socket, Type};

use super::translation::{Translation, host_and_port};

pub fn map(go: &mut Translation) {
    go.set("http", |go| [address(go, "HOST", "PORT", 8080)]);
    go.set("admin", |go| [address(go, "DEBUG_HOST", "DEBUG_PORT", 6070)]);
    go.set("grpc", |go| {
        let path = go.text("GRPC_UDS");
        let tcp =
            go.when(path.is_none(), "GRPC_UDS is set", |go| address(go, "GRPC_HOST", "GRPC_PORT", 8081));
        [path.map_or(tcp, |path| format!("unix:{path}"))]
    });
    go.set("max-connection-age", |go| [go.word("GRPC_MAX_CONNECTION_AGE", "24h")]);
    go.set("max-connection-age-grace", |go| [go.word("GRPC_MAX_CONNECTION_AGE_GRACE", "1h")]);
    go.switch("reuse-port", |_| true);
    go.set("json", |_| ["on".to_owned()]);
    go.when_on("GRPC_SERVER_USE_TLS", tls);
}

fn tls(go: &mut Translation) {
    for (name, flag) in [("GRPC_SERVER_TLS_CERT", "tls-cert"), ("GRPC_SERVER_TLS_KEY", "tls-key")] {
        go.set(flag, |go| {
            if !go.is_set(name) {
                go.refuse(name, "must be set when GRPC_SERVER_USE_TLS is on");
            }
            go.text(name)
        });
    }
    go.copy(&[("GRPC_CLIENT_TLS_CACERT", "tls-client-ca")]);
    let verifies = go.is_set("GRPC_CLIENT_TLS_CACERT") || go.own("tls-client-ca").is_some();
    if verifies {
        go.copy(&[("GRPC_CLIENT_TLS_SAN", "tls-client-san")]);
    } else {
        warn_of_no_verification(go, "GRPC_CLIENT_TLS_SAN");
    }
    // Envoy Gateway sets this, but the Go service has never read it.
    go.when(!verifies, "GRPC_CLIENT_TLS_CACERT names the clients' authorities", |go| {
        warn_of_no_verification(go, "GRPC_SERVER_TLS_CA_CERT");
    });
}

/// For a variable that looks as if it kept strangers out.
fn warn_of_no_verification(go: &mut Translation, name: &str) {
    if go.text(name).is_some() {
        go.note(format!(
            "gRPC clients are NOT verified, although {name} is set: \
             to require client certificates, set GRPC_CLIENT_TLS_CACERT"
        ));
    }
}

fn address(go: &mut Translation, host: &str, port: &str, default_port: u16) -> String {
    listen_address(&go.word(host, ""), go.port(port, default_port))
}

/// Go listens on IPv4 and IPv6 alike however "any address" is spelled, if the kernel has both.
pub fn listen_address(host: &str, port: u16) -> String {
    let host = match host {
        "" | "0.0.0.0" | "::" | "[::]" if Socket::new(Domain::IPV6, Type::STREAM, None).is_ok() => "::",
        "" | "::" | "[::]" => "0.0.0.0",
        _ => host,
    };
    host_and_port(host, port)
}
