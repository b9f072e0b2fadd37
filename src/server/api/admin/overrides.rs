//! `/api/overrides` and `/api/override-writes`.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Extension, Json, Router,
    body::Bytes,
    extract::{
        Path, Query, RawQuery, State,
        rejection::{PathRejection, QueryRejection},
    },
    routing::get,
};
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tracing::info;

use super::{
    confined,
    effect::{Caller, Effect},
    etag::{self, EtagHeader},
    guard::TokenName,
    paging::page_size,
    search::Search,
};
use crate::{
    engine::{
        clock,
        clock::Moment,
        confinement::Confinement,
        descriptor::{Request, notation},
        overrides::{
            ActiveOverride, Conditions, Override, OverrideCause, OverrideChange, OverrideFields,
            OverrideMode, OverrideWrite, RuleNames, check_id, read_with_id,
        },
        rules::{RuleSet, quoted},
    },
    server::{decider::Decider, transport::error::HttpError},
    storage::overrides::{OverrideStorage, Precondition},
};

pub const MAX_IMPORTED_AT_ONCE: usize = 500;

const NOT_DURABLE: &str = "overrides will not outlive this process; set --state-dir, or a Redis --store";
const NOT_CURRENT: &str = "this replica cannot read the overrides in Redis now, and may lack the newest";

type OverrideResult<T> = Result<Json<T>, HttpError>;
type RowResult = Result<(EtagHeader, Json<OverrideRow>), HttpError>;

pub struct OverrideApi {
    pub decider: &'static Decider,
    pub storage: OverrideStorage,
}

#[derive(Serialize, Deserialize)]
pub struct OverrideRow {
    pub id: String,
    #[serde(flatten)]
    pub fields: OverrideFields,
    pub written: Timestamp,
    /// Why it changes nothing at present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_effect: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Only in the answer to a write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
}

#[derive(Serialize, Deserialize)]
pub struct OverridePage {
    pub overrides: Vec<OverrideRow>,
    pub next: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct OverrideWritePage {
    pub writes: Vec<OverrideWrite>,
    pub next: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OverrideBatch {
    overrides: Vec<Map<String, Value>>,
    #[serde(default)]
    check_only: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ImportResult {
    pub written: usize,
    /// How many of the ids have no override yet, and how many more there is room for.
    pub new: usize,
    pub room: usize,
    pub mistakes: Vec<ImportMistake>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ImportMistake {
    pub index: usize,
    pub error: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OverrideFilter {
    domain: Option<String>,
    #[serde(rename = "match")]
    entries: Option<String>,
    rule: Option<String>,
    limit: Option<String>,
    plan: Option<String>,
    mode: Option<OverrideMode>,
    /// Words to search for.
    #[serde(default)]
    filter: String,
    after: Option<String>,
    page_size: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WriteRange {
    after: Option<u64>,
    page_size: Option<usize>,
}

impl OverrideApi {
    fn names_in<'a>(&self, rules: &'a RuleSet, confinement: &Confinement) -> RuleNames<'a> {
        RuleNames::of(rules).with_go_keys(self.decider.capabilities().go_keys).within(confinement)
    }

    pub(super) fn router(self) -> Router {
        Router::new()
            .route("/api/overrides", get(list).post(import))
            .route("/api/overrides/{*id}", get(show).put(put).delete(remove))
            .route("/api/override-writes", get(writes))
            .with_state(Arc::new(self))
    }

    fn warning(&self) -> Option<String> {
        (!self.storage.is_durable()).then(|| NOT_DURABLE.to_owned())
    }

    /// A warning of what this write would end, if that is more than an earlier form of the same override.
    fn replaced(&self, id: &str, new: &Override, confinement: &Confinement) -> Option<String> {
        let old =
            self.decider.overrides().get(id).filter(|old| confinement.allows(&old.definition.fields.domain));
        old?.warning_if_replaced(new, clock::now())
    }

    /// Takes the other replicas' writes, so that a read sees the last one. Returns a warning if it cannot.
    async fn refresh(&self) -> Option<String> {
        let is_current = self.storage.refresh().await && self.storage.is_current();
        (!is_current).then(|| NOT_CURRENT.to_owned())
    }

    fn ensure_store_serves_them(&self) -> Result<(), HttpError> {
        let capabilities = self.decider.capabilities();
        let unshared = capabilities.refuses_shared("overrides").map(|cause| (cause, "use a Redis --store"));
        match unshared.or_else(|| capabilities.refuses_to_keep("overrides")) {
            Some((cause, remedy)) => Err(HttpError::bad_request(format!("{cause}; {remedy}"))),
            None => Ok(()),
        }
    }

    /// In a task of its own, so that a change is finished and logged even if its client hangs up.
    async fn write(
        &self,
        changes: Vec<OverrideChange>,
        token: TokenName,
        precondition: Precondition,
    ) -> Result<Vec<Option<Moment>>, HttpError> {
        self.ensure_store_serves_them()?;
        let storage = self.storage.clone();
        let is_removal = matches!(changes[..], [(_, None)]);
        let precondition = Precondition { confinement: token.confinement, ..precondition };
        let token = token.name.unwrap_or_default();
        let task = tokio::spawn(async move {
            let only = if let [(id, definition)] = &changes[..] {
                Some((id.clone(), definition.is_some()))
            } else {
                None
            };
            let made = storage.write(changes, token.clone(), precondition).await?;
            match only {
                Some((id, true)) => info!(id, token, "override written"),
                Some((id, false)) if made[0].is_some() => info!(id, token, "override removed"),
                Some(_) => {}
                None => info!(count = made.len(), token, "overrides written"),
            }
            Ok(made)
        });
        let made = task.await?;
        made.map_err(|cause| match cause {
            OverrideCause::Invalid(_) | OverrideCause::TooMany(_) => HttpError::bad_request(cause),
            OverrideCause::Taken(id) if is_removal => not_found(&id),
            OverrideCause::Taken(_) => HttpError::new(StatusCode::FORBIDDEN, cause),
            OverrideCause::Conflict(_) => HttpError::new(StatusCode::CONFLICT, cause),
            OverrideCause::Changed => HttpError::new(StatusCode::PRECONDITION_FAILED, cause),
            _ => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, cause),
        })
    }
}

fn row(active: &ActiveOverride, names: &RuleNames<'_>) -> OverrideRow {
    let ended = active.definition.has_ended(clock::now()).then(|| "its `until` has passed".to_owned());
    OverrideRow {
        id: active.id.clone(),
        fields: active.definition.fields.clone(),
        written: active.written.to_timestamp(),
        no_effect: ended
            .or_else(|| names.check_effect(&active.definition).err().map(|cause| cause.to_string())),
        warning: None,
        effect: None,
    }
}

fn joined(first: Option<String>, second: Option<String>) -> Option<String> {
    first.into_iter().chain(second).reduce(|first, second| format!("{first}. Also, {second}"))
}

fn id_in(path: Result<Path<String>, PathRejection>) -> Result<String, HttpError> {
    let Path(id) = path.map_err(|error| HttpError::bad_request(error.body_text()))?;
    check_id(&id).map(|()| id).map_err(HttpError::bad_request)
}

fn not_found(id: &str) -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, format!("no override has the id {}", quoted(id)))
}

async fn list(
    State(api): State<Arc<OverrideApi>>,
    Extension(token): Extension<TokenName>,
    filter: Result<Query<OverrideFilter>, QueryRejection>,
) -> OverrideResult<OverridePage> {
    let Query(filter) = filter.map_err(|error| HttpError::bad_request(error.body_text()))?;
    let entries =
        filter.entries.as_deref().map(Conditions::read).transpose().map_err(HttpError::bad_request)?;
    let most = page_size(filter.page_size)?;
    let warning = api.refresh().await;
    let now = clock::now();
    let search = Search::new(&filter.filter);
    let is_wanted = |active: &ActiveOverride| {
        let definition = &active.definition;
        let fields = &definition.fields;
        let texts =
            [(&filter.rule, &fields.rule), (&filter.limit, &fields.limit), (&filter.plan, &fields.plan)];
        token.confinement.allows(&fields.domain)
            && filter.domain.as_ref().is_none_or(|domain| *domain == fields.domain)
            && texts.iter().all(|(wanted, has)| wanted.is_none() || wanted == has)
            && (filter.mode.is_none() || filter.mode == fields.mode)
            && entries.as_ref().is_none_or(|entries| definition.conditions.include(entries))
            && !definition.has_ended(now)
            && search.finds(active)
    };
    let mut found = api.decider.overrides().list(filter.after.as_deref().unwrap_or(""), most + 1, is_wanted);
    let next = (found.len() > most).then(|| found[most - 1].id.clone());
    found.truncate(most);
    let rules = api.decider.rules();
    let names = api.names_in(&rules, &token.confinement);
    let overrides = found.iter().map(|active| row(active, &names)).collect();
    Ok(Json(OverridePage { overrides, next, warning }))
}

async fn show(
    State(api): State<Arc<OverrideApi>>,
    Extension(token): Extension<TokenName>,
    path: Result<Path<String>, PathRejection>,
) -> RowResult {
    let id = id_in(path)?;
    let warning = api.refresh().await;
    let active = api.decider.overrides().get(&id).filter(|active| !active.definition.has_ended(clock::now()));
    let active = active.filter(|active| token.confinement.allows(&active.definition.fields.domain));
    let active = active.ok_or_else(|| not_found(&id))?;
    let row = row(&active, &api.names_in(&api.decider.rules(), &token.confinement));
    Ok((etag::header(active.written), Json(OverrideRow { warning, ..row })))
}

async fn put(
    State(api): State<Arc<OverrideApi>>,
    Extension(token): Extension<TokenName>,
    path: Result<Path<String>, PathRejection>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> RowResult {
    api.ensure_store_serves_them()?;
    let id = id_in(path)?;
    let object = Override::object_in(&body).map_err(HttpError::bad_request)?;
    if object.get("id").is_some_and(|sent| *sent != id) {
        return Err(HttpError::bad_request("the `id` in the body is not the one in the path"));
    }
    let definition = Override::from_object(object).map_err(HttpError::bad_request)?;
    confined::check_domain(&token.confinement, &definition.fields.domain)?;
    let rules = api.decider.rules();
    let names = api.names_in(&rules, &token.confinement);
    names.check(&definition).map_err(HttpError::bad_request)?;
    let call = call_in(&definition.fields.domain, &query.unwrap_or_default())?;
    if let Some(call) = &call {
        confined::check_call(&token.confinement, &rules, call)?;
    }
    let caller = Caller::of(api.decider, &rules, &definition.fields, call);
    let change = (id.clone(), Some(definition.clone()));
    let precondition = etag::precondition_in(&headers);
    let replaced =
        api.replaced(&id, &definition, &token.confinement).filter(|_| precondition.if_match.is_none());
    let times = api.write(vec![change], token, precondition).await?;

    let (lowered, effect) = match &caller {
        Some(caller) => (caller.lowered(), caller.effect_of(&id).await),
        None => (names.lowered(&definition), None),
    };
    let warning =
        [replaced, names.warning(&definition), lowered, api.warning()].into_iter().fold(None, joined);
    let written = times[0].unwrap_or_default();
    let active = ActiveOverride { id, written, anchored: written, definition: definition.clone() };
    Ok((etag::header(written), Json(OverrideRow { warning, effect, ..row(&active, &names) })))
}

/// The call that a query's `descriptor` parameters name, if it has any.
fn call_in(domain: &str, query: &str) -> Result<Option<Request>, HttpError> {
    let parameters = url::form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "descriptor");
    let descriptors: Vec<_> = parameters.map(|(_, value)| value.into_owned()).collect();
    if descriptors.is_empty() {
        return Ok(None);
    }
    let call = notation::read_call(&notation::write_text(domain.as_bytes()), &descriptors);
    call.map(Some).map_err(HttpError::bad_request)
}

async fn remove(
    State(api): State<Arc<OverrideApi>>,
    Extension(token): Extension<TokenName>,
    path: Result<Path<String>, PathRejection>,
    headers: HeaderMap,
) -> OverrideResult<Value> {
    let id = id_in(path)?;
    let made = api.write(vec![(id.clone(), None)], token, etag::precondition_in(&headers)).await?;
    if made[0].is_some() { Ok(Json(json!({"removed": id}))) } else { Err(not_found(&id)) }
}

async fn import(
    State(api): State<Arc<OverrideApi>>,
    Extension(token): Extension<TokenName>,
    body: Bytes,
) -> OverrideResult<ImportResult> {
    api.ensure_store_serves_them()?;
    let batch: OverrideBatch = serde_json::from_slice(&body).map_err(HttpError::bad_request)?;
    if batch.overrides.len() > MAX_IMPORTED_AT_ONCE {
        return Err(HttpError::bad_request(format!("send at most {MAX_IMPORTED_AT_ONCE} overrides at once")));
    }
    api.refresh().await;
    let rules = api.decider.rules();
    let table = api.decider.overrides();
    let names = api.names_in(&rules, &token.confinement);
    let mut changes = Vec::new();
    let mut result = ImportResult { room: table.room(), ..ImportResult::default() };
    let mut first_status = None;
    let mut earlier = HashMap::new();
    let read = |object| {
        let mistaken = |error: anyhow::Error| (StatusCode::BAD_REQUEST, format!("{error:#}"));
        let (id, definition) = read_with_id(object).map_err(mistaken)?;
        if !token.confinement.allows(&definition.fields.domain) {
            return Err((StatusCode::FORBIDDEN, confined::refusal(&token.confinement)));
        }
        if !Precondition::may_replace(&token.confinement, table, &id) {
            return Err((StatusCode::FORBIDDEN, OverrideCause::Taken(id).to_string()));
        }
        names.check(&definition).map_err(mistaken)?;
        let now = clock::now();
        let this =
            ActiveOverride { id: id.clone(), written: now, anchored: now, definition: definition.clone() };
        if let Some(old) = earlier.insert(id.clone(), Arc::new(this)).or_else(|| table.get(&id)) {
            old.check_replacement(&definition, now)
                .map_err(|cause| (StatusCode::CONFLICT, cause.to_string()))?;
        }
        Ok((id, Some(definition)))
    };
    for (index, change) in batch.overrides.into_iter().map(read).enumerate() {
        match change {
            Ok(change) => changes.push(change),
            Err((status, error)) => {
                first_status.get_or_insert(status);
                result.mistakes.push(ImportMistake { index, error });
            }
        }
    }
    let first_warning = changes.iter().find_map(|(id, definition)| {
        let definition = definition.as_ref()?;
        let warning =
            api.replaced(id, definition, &token.confinement).or_else(|| names.warning(definition))?;
        Some(format!("in {id}, {warning}"))
    });
    result.warning = joined(first_warning, api.warning());
    result.new = changes.iter().filter(|(id, _)| table.get(id).is_none()).count();
    if !batch.check_only {
        if let Some((status, ImportMistake { index, error })) = first_status.zip(result.mistakes.first()) {
            return Err(HttpError::new(status, format!("in overrides[{index}], {error}")));
        }
        result.written = api.write(changes, token, Precondition::default()).await?.len();
    }
    Ok(Json(result))
}

async fn writes(
    State(api): State<Arc<OverrideApi>>,
    Extension(token): Extension<TokenName>,
    range: Result<Query<WriteRange>, QueryRejection>,
) -> OverrideResult<OverrideWritePage> {
    let Query(range) = range.map_err(|error| HttpError::bad_request(error.body_text()))?;
    let most = page_size(range.page_size)?;
    let writes =
        api.storage.writes(&token.confinement, Moment(range.after.unwrap_or(u64::MAX)), most + 1).await;
    let mut writes = writes.map_err(|error| HttpError::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    let next = (writes.len() > most).then(|| writes[most - 1].time.as_microsecond().to_string());
    writes.truncate(most);
    Ok(Json(OverrideWritePage { writes, next }))
}
