//! The gateways' side of the rules: `ratelimitd gateway` prints a configuration, and `check` reads one.

mod caddy;
pub mod check;
mod envoy;
mod istio;
mod needs;
mod nginx;
mod setup;
mod text;
mod traefik;

use std::{
    io::{Write, stdout},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use ipnet::IpNet;

use self::{
    needs::Needs,
    setup::{Setup, Standalone},
};
use super::check::load_rules_for;
use crate::{
    engine::{
        decision::Block,
        rules::{Problems, RuleSet, choose_from, parse_network, quoted},
    },
    net::Address,
    server::settings::{CalendarSettings, RuleSettings},
};

const GRPC_PORT: u16 = 8081;
const HTTP_PORT: u16 = 8080;

/// Print a gateway's configuration for a domain's rules
#[derive(clap::Args)]
pub struct GatewayCommand {
    /// The gateway to configure
    gateway: Gateway,

    /// The domain whose rules it enforces
    domain: String,

    /// Where ratelimitd is: its gRPC port for Envoy and Istio, and else its HTTP port [default: on this
    /// machine, or for Istio in the namespace ratelimitd]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    service: Option<Address>,

    /// Print a whole file, for a gateway that listens here
    #[arg(long, value_name = "HOST:PORT", value_parser = listen_address, requires = "upstream")]
    listen: Option<SocketAddr>,

    /// The application to which the whole file sends requests
    #[arg(long, value_name = "HOST:PORT", value_parser = address, requires = "listen")]
    upstream: Option<Address>,

    /// Have the whole file write a log that `ratelimitd replay` reads
    #[arg(long, value_name = "FILE", value_parser = log_path, requires = "listen")]
    access_log: Option<String>,

    /// The addresses or networks of load balancers in front, which alone may name a client's address
    #[arg(long, alias = "trusted-proxies", value_name = "NETWORK", value_delimiter = ',', value_parser = network)]
    trusted_proxy: Vec<IpNet>,

    /// What becomes of requests while ratelimitd does not answer [default: allow for Envoy and Istio, and
    /// else deny]
    #[arg(long, value_name = "allow|deny", hide_possible_values = true)]
    when_down: Option<WhenDown>,

    /// For Istio, print an AuthorizationPolicy, which works in ambient mode, and not an EnvoyFilter
    #[arg(long)]
    authorization_policy: bool,

    #[command(flatten)]
    rules: RuleSettings,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Gateway {
    Envoy,
    Istio,
    Nginx,
    Caddy,
    Traefik,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum WhenDown {
    Allow,
    Deny,
}

impl GatewayCommand {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let files = self.rules.read()?;
        let rules =
            load_rules_for(self.domain.as_bytes(), &files, self.rules.options(&CalendarSettings::default()))?;
        ensure!(rules.domain_count() > 0, "{}; name the rules with --rules", files.what_was_read());
        stdout().write_all(self.configuration(&rules)?.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }

    fn configuration(&self, rules: &RuleSet) -> anyhow::Result<String> {
        ensure!(
            self.gateway == Gateway::Istio || !self.authorization_policy,
            "--authorization-policy is only for istio"
        );
        let domain =
            rules.domain(self.domain.as_bytes()).with_context(|| unknown_domain(&self.domain, rules))?;
        // The fields that a missing domain needs would not be sent.
        let reachable = Block::Requests.reachable_from(rules, domain);
        let mut missing = rules.missing_targets();
        missing.retain(|fault| reachable.iter().any(|(domain, _)| domain.name() == fault.domain));
        Problems::refuse(&missing)?;
        let block = if self.uses_grpc() { Block::Requests } else { Block::ForwardAuth };
        let setup = self.setup(Needs::of(rules, domain, block)?);
        match self.gateway {
            Gateway::Envoy => envoy::configuration(&setup),
            Gateway::Istio if self.authorization_policy => istio::authorization_policy(&setup),
            Gateway::Istio => istio::envoy_filter(&setup),
            Gateway::Nginx => nginx::configuration(&setup),
            Gateway::Caddy => caddy::configuration(&setup),
            Gateway::Traefik => traefik::configuration(&setup),
        }
    }

    /// Whether the gateway calls the gRPC port. The others ask `/auth`.
    fn uses_grpc(&self) -> bool {
        matches!(self.gateway, Gateway::Envoy | Gateway::Istio) && !self.authorization_policy
    }

    fn setup(&self, needs: Needs) -> Setup {
        let host = match self.gateway {
            Gateway::Istio => "ratelimitd.ratelimitd.svc.cluster.local",
            _ => "127.0.0.1",
        };
        let port = if self.uses_grpc() { GRPC_PORT } else { HTTP_PORT };
        let fails_open = match self.when_down {
            Some(choice) => choice == WhenDown::Allow,
            None => matches!(self.gateway, Gateway::Envoy | Gateway::Istio),
        };
        let standalone = self.listen.zip(self.upstream.clone()).map(|(listen, upstream)| Standalone {
            listen,
            upstream,
            access_log: self.access_log.clone(),
        });
        Setup {
            domain: self.domain.clone(),
            needs,
            service: self.service.clone().unwrap_or_else(|| Address::tcp(host, port)),
            standalone,
            trusted_proxies: self.trusted_proxy.clone(),
            fails_open,
        }
    }
}

fn unknown_domain(name: &str, rules: &RuleSet) -> String {
    format!("the rules have no domain {}; {}", quoted(name), domain_advice(name, rules))
}

/// What to write in place of a domain that the rules do not have.
fn domain_advice(name: &str, rules: &RuleSet) -> String {
    const MAX_LISTED: usize = 20;
    let known: Vec<_> = rules.domains().map(|domain| domain.name()).collect();
    match known.len() {
        1..=MAX_LISTED => super::terminal::printable(&choose_from(name, &known)),
        _ => "use the `domain` of a rule file".to_owned(),
    }
}

/// Reads a host that needs no quotes in any gateway's file.
fn address(text: &str) -> Result<Address, &'static str> {
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:[]".contains(it));
    Address::parse_tcp(text, None).filter(|_| is_plain).ok_or("expected HOST:PORT, such as 127.0.0.1:8000")
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_localhost = || {
        let port = text.strip_prefix("localhost:")?.parse().ok()?;
        Some(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port))
    };
    text.parse().ok().or_else(on_localhost).ok_or("expected an IP address and a port, such as 0.0.0.0:10000")
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let network = parse_network(text.trim()).ok_or("expected an address or a network, such as 10.0.0.0/8")?;
    if network.prefix_len() == 0 {
        return Err("every client could then choose its own address; name only your load balancers");
    }
    Ok(network.trunc())
}

/// Reads a path in which no gateway sees a variable or the end of a quote.
fn log_path(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || "/._- +@".contains(it));
    is_plain.then(|| text.to_owned()).ok_or("expected a path of letters, digits, spaces and / . _ - + @")
}
