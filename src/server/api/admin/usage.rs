//! `/api/usage`.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Query, State, rejection::QueryRejection},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::{StreamExt, stream};
use http::{StatusCode, header::CONTENT_TYPE};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::paging::page_size;
use crate::{
    engine::{
        overrides::Conditions,
        rules::{Rule, RuleSet, quoted},
    },
    server::{
        decider::Decider,
        transport::{body::Streamed, error::HttpError},
        usage::{UsageQuestion, UsageReport, UsageRow},
    },
    storage::usage::Meter,
};

const CSV_HEADER: &str = "descriptor,limit,start,end,requests_per_unit,used,refused,plan\r\n";

const NOT_DURABLE: &str = "usage will not outlive this process; set --state-dir, or a Redis --store";

/// A CSV answer that may lack hits has the cause in this header.
pub const INCOMPLETE_HEADER: &str = "x-ratelimitd-incomplete";

#[derive(Clone)]
pub struct UsageApi {
    pub decider: &'static Decider,
    pub meter: Arc<Meter>,
}

#[derive(Serialize, Deserialize)]
pub struct UsagePage {
    pub usage: Vec<UsageRow>,
    pub next: Option<String>,
    pub complete: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UsageQuery {
    domain: String,
    limit: Option<String>,
    #[serde(rename = "match")]
    entries: Option<String>,
    period: Option<String>,
    format: Option<UsageFormat>,
    after: Option<String>,
    page_size: Option<usize>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum UsageFormat {
    Json,
    Csv,
}

impl UsageApi {
    pub(super) fn router(self) -> Router {
        Router::new().route("/api/usage", get(usage)).with_state(self)
    }
}

fn unavailable(cause: impl std::fmt::Display) -> HttpError {
    HttpError::new(StatusCode::SERVICE_UNAVAILABLE, cause)
}

/// It is only a warning, since records outlive the rules that they were kept for.
fn unknown_name(rules: &RuleSet, UsageQuery { domain, limit, .. }: &UsageQuery) -> Option<String> {
    if rules.domain(domain.as_bytes()).is_none() {
        return Some(format!("the rules have no domain {}", quoted(domain)));
    }
    let name = limit.as_deref()?;
    let mut limits = rules.rules().iter().filter(|rule| *rule.domain == **domain).flat_map(Rule::all_limits);
    (!limits.any(|limit| &*limit.name == name)).then(|| format!("this domain has no limit {}", quoted(name)))
}

async fn usage(
    State(UsageApi { decider, meter }): State<UsageApi>,
    query: Result<Query<UsageQuery>, QueryRejection>,
) -> Result<Response, HttpError> {
    if let Some(cause) = decider.capabilities().refuses_shared("usage") {
        return Err(HttpError::bad_request(format!("{cause}; use a Redis --store")));
    }
    let Query(query) = query.map_err(|error| HttpError::bad_request(error.body_text()))?;
    let conditions =
        query.entries.as_deref().map(Conditions::read).transpose().map_err(HttpError::bad_request)?;
    let period = query.period.as_deref().unwrap_or("current").parse().map_err(HttpError::bad_request)?;
    let most = page_size(query.page_size)?;
    let mistake = unknown_name(&decider.rules(), &query);
    let position =
        |token: String| percent_decode_str(&token.replace('_', "%")).decode_utf8_lossy().into_owned();
    let question = UsageQuestion {
        domain: query.domain,
        limit: query.limit,
        conditions: conditions.unwrap_or_default(),
        period,
        after: query.after.map(position),
    };
    let mut report = UsageReport::new(&meter, decider, question).await.map_err(unavailable)?;
    if query.format == Some(UsageFormat::Csv) {
        return csv(report).await;
    }

    let mut rows = Vec::new();
    while rows.len() <= most
        && let Some(more) = report.next_rows().await.map_err(unavailable)?
    {
        rows.extend(more);
    }
    // It must survive a URL whether or not the client escapes it.
    let token = |position| utf8_percent_encode(position, NON_ALPHANUMERIC).to_string().replace('%', "_");
    let next = (rows.len() > most).then(|| token(&rows[most - 1].1));
    let complete = report.incomplete.is_none();
    let warning =
        report.incomplete.or(mistake).or_else(|| (!meter.is_durable()).then(|| NOT_DURABLE.to_owned()));
    let usage = rows.into_iter().take(most).map(|(row, _)| row).collect();
    Ok(Json(UsagePage { usage, next, complete, warning }).into_response())
}

/// If the store fails part of the way, the answer breaks off, so that no client takes it for whole.
async fn csv(mut report: UsageReport) -> Result<Response, HttpError> {
    let printable = |cause: String| cause.replace(|it: char| !it.is_ascii_graphic(), " ");
    let incomplete = report.incomplete.take().map(|cause| [(INCOMPLETE_HEADER, printable(cause))]);
    let first = report.next_rows().await.map_err(unavailable)?.unwrap_or_default();
    let rest = stream::try_unfold(report, |mut report| async move {
        while let Some(rows) = report.next_rows().await? {
            if !rows.is_empty() {
                return anyhow::Ok(Some((csv_lines(&rows), report)));
            }
        }
        Ok(None)
    });
    let body = Body::from_stream(stream::iter([Ok(CSV_HEADER.to_owned() + &csv_lines(&first))]).chain(rest));
    Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], incomplete, Extension(Streamed), body).into_response())
}

fn csv_lines(rows: &[(UsageRow, String)]) -> String {
    let line = |(row, _): &(UsageRow, String)| {
        let UsageRow { descriptor, limit, start, end, requests_per_unit, used, refused, plan } = row;
        format!(
            "{},{},{start},{end},{requests_per_unit},{used},{refused},{}\r\n",
            csv_text(descriptor),
            csv_text(limit),
            csv_text(plan.as_deref().unwrap_or_default()),
        )
    };
    rows.iter().map(line).collect()
}

/// A spreadsheet runs a cell that starts like a formula, unless it has an apostrophe before it.
fn csv_text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if text.contains([',', ';', '"', ' ']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}
