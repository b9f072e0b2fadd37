//! CPU time for a decision over HTTP/1.1.

use std::io::Write;

use anyhow::Result;

use crate::{
    Bench,
    contender::Contender,
    cost::row,
    cpu::at_peak,
    harness::{client::Traffic, http1::CONNECTIONS, request::DIGITS},
    table::Row,
    workload::{Calls, DOMAIN, Workload},
};

#[derive(Clone, Copy)]
pub enum Route {
    Json,
    Auth,
    /// It decides nothing, and so shows what HTTP itself costs.
    Livez,
    /// Limitador's.
    CheckAndReport,
}

pub fn routes(bench: &Bench) -> Result<Vec<Row>> {
    let workload = Workload::SPREAD;
    let requests = format!(
        "requests: {{descriptors: ['user={{header.x-user}}'], routes: [{{path: /export, cost: {}}}]}}\n",
        workload.limit / 2
    );
    let rules = workload.rules() + &requests;
    let ours =
        |route, workload| bench.builds(|build| Ok(build.ours_with(workload, &rules, &[])?.over_http(route)));
    let peer = |it: Contender| it.over_http(Route::CheckAndReport);
    let [json, auth, livez, peers] = at_peak(
        bench,
        [
            ours(Route::Json, workload)?,
            ours(Route::Auth, workload)?,
            ours(Route::Livez, Workload::UNLIMITED)?,
            Vec::from_iter(bench.limitador(workload)?.map(peer)),
        ],
    )?;
    let work = |path| format!("`{path}` on {CONNECTIONS} connections");
    let mut auth_row = row(&work("/auth"), &auth, &[], "1.5× the CPU of `/livez`");
    auth_row.comparisons.push(format!("{:.2}× the CPU of `/livez`", auth[0].total / livez[0].total));
    Ok(vec![
        row(&work("/json"), &json, &peers, "1.5× Limitador"),
        auth_row,
        row(&work("/livez"), &livez, &[], ""),
    ])
}

/// A workload's calls, as requests to one route.
pub struct Requests {
    route: Route,
    calls: Calls,
    body: Vec<u8>,
}

impl Requests {
    pub fn new(route: Route, calls: Calls) -> Self {
        Self { route, calls, body: Vec::new() }
    }

    fn write(&mut self, request: &mut Vec<u8>, user: u32, hits: u32) -> std::io::Result<()> {
        const HEAD: &str = "HTTP/1.1\r\nhost: ratelimit\r\nuser-agent: bench\r\naccept: */*\r\n";
        let body = &mut self.body;
        body.clear();
        let path = match self.route {
            Route::Livez => return write!(request, "GET /livez {HEAD}\r\n"),
            Route::Auth => {
                let path = if hits > 1 { "/export" } else { "/items" };
                return write!(
                    request,
                    "GET /auth/{DOMAIN} {HEAD}x-forwarded-for: 192.0.2.7\r\nx-forwarded-method: GET\r\n\
                     x-forwarded-host: api.example.com\r\nx-forwarded-uri: {path}\r\nx-user: {user:0DIGITS$}\r\n\r\n"
                );
            }
            Route::Json => {
                let descriptor =
                    format_args!(r#"{{"entries":[{{"key":"user","value":"{user:0DIGITS$}"}}]}}"#);
                write!(body, r#"{{"domain":"{DOMAIN}","descriptors":[{descriptor}],"hitsAddend":{hits}}}"#)?;
                "/json"
            }
            Route::CheckAndReport => {
                write!(
                    body,
                    r#"{{"namespace":"{DOMAIN}","values":{{"user":"{user:0DIGITS$}"}},"delta":{hits}}}"#
                )?;
                "/check_and_report"
            }
        };
        write!(
            request,
            "POST {path} {HEAD}content-type: application/json\r\ncontent-length: {}\r\n\r\n",
            body.len()
        )?;
        request.write_all(body)
    }
}

impl Traffic for Requests {
    fn next_call(&mut self, request: &mut Vec<u8>) -> usize {
        let caller = self.calls.next_caller();
        self.write(request, caller.key, caller.hits.unwrap_or(1)).expect("memory takes every write");
        caller.class
    }
}
