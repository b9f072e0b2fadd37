//! Calls the admin API of a running service, for the subcommands that show or change it.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, bail};
use reqwest::{
    Method, StatusCode,
    blocking::{Client, RequestBuilder, Response},
    redirect::Policy,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    net::tls::ClientTls,
    server::settings::{AdminTarget, Credential},
};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct AdminClient {
    http: Client,
    url: String,
    token: Option<Credential>,
}

impl AdminClient {
    pub fn new(target: &AdminTarget) -> anyhow::Result<Self> {
        let tls = ClientTls { ca: target.admin_tls_ca.clone(), ..ClientTls::default() };
        let tls = tls.config().context("--admin-tls-ca")?;
        let http = Client::builder()
            .tls_backend_preconfigured(tls)
            .no_proxy()
            .redirect(Policy::none())
            .timeout(TIMEOUT);
        Ok(Self { http: http.build()?, url: target.url(), token: target.access.token()? })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<T> {
        self.read(self.stream(path, query)?)
    }

    pub fn stream(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<Response> {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        self.ask(self.request(Method::GET, &format!("{path}?{query}")))
    }

    /// Leaves out the parameters that have no value.
    pub fn get_given<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &Option<String>)],
    ) -> anyhow::Result<T> {
        let given = query.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?)));
        self.get(path, &given.collect::<Vec<_>>())
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        self.send(self.request(Method::POST, path).json(body))
    }

    pub fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        self.send(self.request(Method::PUT, path).json(body))
    }

    pub fn delete<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.send(self.request(Method::DELETE, path))
    }

    /// Removes an override unless it has been written since `written`, or is gone already.
    pub fn delete_if_unchanged(&self, path: &str, written: jiff::Timestamp) -> anyhow::Result<()> {
        let tag = format!("\"{}\"", written.as_microsecond());
        let response = self.exchange(self.request(Method::DELETE, path).header("if-match", tag))?;
        if matches!(response.status(), StatusCode::PRECONDITION_FAILED | StatusCode::NOT_FOUND) {
            return Ok(());
        }
        self.successful(response).map(drop)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        self.read(self.ask(request)?)
    }

    fn read<T: DeserializeOwned>(&self, response: Response) -> anyhow::Result<T> {
        response.json().with_context(|| format!("{} did not answer as ratelimitd does", self.url))
    }

    fn ask(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        self.successful(self.exchange(request)?)
    }

    fn exchange(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let address = self.url.trim_start_matches("http://");
        let request = self.token.iter().map(Credential::current).fold(request, RequestBuilder::bearer_auth);
        request.send().map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow::anyhow!("no answer from {address} ({cause}); is ratelimitd running there? See --admin")
        })
    }

    fn successful(&self, response: Response) -> anyhow::Result<Response> {
        let address = self.url.trim_start_matches("http://");
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = response.json().unwrap_or_default();
        match (status, body["error"].as_str()) {
            (StatusCode::UNAUTHORIZED, Some(cause)) => {
                bail!("{cause}; set RATELIMITD_ADMIN_TOKEN or --admin-token-file")
            }
            (_, Some(cause)) => bail!("{cause}"),
            (_, None) => bail!("{address} answered {status}; is that ratelimitd's admin port? See --admin"),
        }
    }
}

/// What `--json` prints.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}
