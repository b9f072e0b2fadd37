//! A domain's `requests`, and the one function that turns a request into descriptors.

use std::{borrow::Cow, cell::OnceCell, collections::HashSet, fmt};

use bytes::BytesMut;
use smallvec::SmallVec;

use super::{
    ALL_FIELDS, ALL_HEADERS, Action, Field, FieldId, HEADER_PREFIX, Route,
    index::RouteIndex,
    key,
    route::RoutedPath,
    sent::{SentRequest, is_key},
};
use crate::engine::descriptor::{Descriptor, Entry, Piece, TemplateEntries};

/// Room for the keys and values of a usual request's descriptors, which share one allocation.
const USUAL_BYTES: usize = 192;

/// Of the descriptors that one domain makes of one request. A template can repeat a long field many times.
const MAX_BYTES: usize = 1 << 20;

/// A route with more combinations of patterns is not checked for an earlier one that hides it.
const MAX_PROBES: usize = 64;

#[derive(Debug)]
pub struct Requests {
    /// Those of every request.
    pub templates: Vec<RequestTemplate>,
    pub routes: Vec<Route>,
    /// Whether a limit is spared the requests that it refuses. `forward_auth`'s own list leaves that to the limit.
    has_known_costs: bool,
    /// By [`FieldId`].
    fields: Vec<Field>,
    /// The keys of the entries that the fields are read from.
    needed_keys: Vec<String>,
    field_list: String,
    index: RouteIndex,
    /// The first route to each domain that requests are handed on to.
    handing_routes: Vec<usize>,
}

/// A request's descriptors would take more than [`MAX_BYTES`].
#[derive(Clone, Copy, Debug)]
pub struct TooLarge;

#[derive(Debug)]
pub struct RequestTemplate {
    /// As it was written, and with its `unless` and `cost`.
    pub text: String,
    pub entries: TemplateEntries<FieldId>,
    /// The fields that must be absent.
    pub unless: Vec<FieldId>,
    pub cost: Option<u64>,
}

/// Why a template gives a request no descriptor.
pub enum LeftOut<'a> {
    Lacks(&'a Field),
    Has(&'a Field),
}

impl Requests {
    pub fn new(fields: Vec<Field>, templates: Vec<RequestTemplate>, routes: Vec<Route>) -> Self {
        let has_paths = routes.iter().any(|route| !route.paths.is_empty());
        let keys = fields.iter().map(Field::key).chain(has_paths.then_some(key::PATH));
        let mut needed_keys: Vec<_> = keys.map(str::to_owned).collect();
        needed_keys.sort_unstable();
        needed_keys.dedup();
        let index = RouteIndex::new(&routes);
        let mut targets = HashSet::new();
        let is_first =
            |route: &&Route| route.domain.as_ref().is_some_and(|name| targets.insert(name.clone()));
        let handing_routes = routes.iter().filter(is_first).map(|route| route.number).collect();
        let field_list = String::new();
        let requests = Self {
            templates,
            routes,
            has_known_costs: true,
            fields,
            needed_keys,
            field_list,
            index,
            handing_routes,
        };
        Self { field_list: requests.sent_fields().collect::<Vec<_>>().join(","), ..requests }
    }

    /// The list in `forward_auth`, which has no routes or costs.
    pub fn of_forward_auth(fields: Vec<Field>, templates: Vec<RequestTemplate>) -> Self {
        Self { has_known_costs: false, ..Self::new(fields, templates, Vec::new()) }
    }

    pub fn field(&self, id: FieldId) -> &Field {
        &self.fields[id.0]
    }

    /// All that templates and routes name, but for a route's `path`.
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter()
    }

    /// The keys of the entries that the templates and routes read.
    pub fn needed_keys(&self) -> impl Iterator<Item = &str> {
        self.needed_keys.iter().map(String::as_str)
    }

    /// The keys that a gateway is to send: those that it always sends, and then the others that are needed.
    pub fn sent_fields(&self) -> impl Iterator<Item = &str> {
        key::ALWAYS_SENT.into_iter().chain(self.needed_keys().filter(|it| !key::ALWAYS_SENT.contains(it)))
    }

    /// The same with commas between them, as the value of a request's first entry.
    pub fn field_list(&self) -> &str {
        &self.field_list
    }

    /// Each domain that requests are handed on to, with the first route that does so.
    pub fn targets(&self) -> impl Iterator<Item = (&str, &Route)> {
        let routes = self.handing_routes.iter().map(|&number| &self.routes[number]);
        routes.filter_map(|route| Some((route.domain.as_deref()?, route)))
    }

    /// The domain's own, and then those of each route.
    pub fn all_templates(&self) -> impl Iterator<Item = &RequestTemplate> {
        self.templates.iter().chain(self.routes.iter().flat_map(|route| &route.templates))
    }

    /// The keys that are needed, and that the gateway of this request is not set up to send.
    pub fn fields_not_sent<'a>(&'a self, request: &Descriptor) -> impl Iterator<Item = &'a str> {
        let list = request.entries.first().map_or(&[][..], |entry| &entry.value);
        let has_all = list == self.field_list.as_bytes() || list == ALL_FIELDS.as_bytes();
        let is_listed = |key: &str| {
            let mut items = list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
            items.any(|item| {
                is_key(item, key) || item == ALL_HEADERS.as_bytes() && key.starts_with(HEADER_PREFIX)
            })
        };
        self.needed_keys().take_while(move |_| !has_all).filter(move |key| !is_listed(key))
    }

    /// Adds a request's descriptors to `made`, and returns its route. `hits_addend` is the call's.
    ///
    /// `is_exempt` says whether a descriptor reaches an exempt rule. One that does so with an ambiguous path is
    /// left out, so that `/assets/..%2Flogin` is not free.
    pub fn apply(
        &self,
        request: &Descriptor,
        hits_addend: u32,
        is_exempt: impl Fn(&[Entry]) -> bool,
        made: &mut Vec<Descriptor>,
    ) -> Result<Option<&Route>, TooLarge> {
        debug_assert!(request.is_request());
        let values = FieldValues::new(&self.fields, request);
        let route = self.route_of(&values);
        if route.is_some_and(|route| route.action != Action::Limit) {
            return Ok(route);
        }
        let times = request.hits(hits_addend).unsigned_abs();
        let mut buffer = BytesMut::with_capacity(USUAL_BYTES);
        let mut room = MAX_BYTES;
        for template in self.templates_on(route).filter(|template| values.left_out(template).is_none()) {
            let entries = values.fill(template, &mut buffer, &mut room)?;
            if values.has_ambiguous_path(template) && is_exempt(&entries) {
                continue;
            }
            let cost = template.cost.or(route.and_then(|route| route.cost));
            made.push(Descriptor {
                entries,
                hits_addend: cost.map(|cost| cost.saturating_mul(times)).or(request.hits_addend),
                is_negative_hits: request.is_negative_hits,
                has_known_cost: self.has_known_costs,
                ..Descriptor::default()
            });
        }
        Ok(route)
    }

    /// The templates that give this request no descriptor, and why.
    pub fn left_out<'a>(&'a self, request: &Descriptor) -> Vec<(&'a RequestTemplate, LeftOut<'a>)> {
        let values = FieldValues::new(&self.fields, request);
        let route = self.route_of(&values);
        let templates =
            self.templates_on(route).filter(|_| route.is_none_or(|it| it.action == Action::Limit));
        templates.filter_map(|template| Some((template, values.left_out(template)?))).collect()
    }

    fn templates_on<'a>(&'a self, route: Option<&'a Route>) -> impl Iterator<Item = &'a RequestTemplate> {
        self.templates.iter().chain(route.map_or(&[][..], |route| &route.templates))
    }

    /// The first route that matches. A path that servers read in two ways gets the stricter of its two routes.
    fn route_of(&self, values: &FieldValues<'_, '_>) -> Option<&Route> {
        if self.routes.is_empty() {
            return None;
        }
        let first = |path: Option<&RoutedPath<'_>>| {
            self.index
                .first(&self.routes, path, &|field| values.get(field))
                .map(|number| &self.routes[number])
        };
        let Some(target) = values.request.target() else { return first(None) };
        let as_sent = Some(target.path_as_sent).filter(|_| !target.is_ambiguous);
        let route = first(Some(&RoutedPath::new(&target.path, as_sent)));
        let Some(other_path) = target.other_reading() else { return route };
        let other = first(Some(&RoutedPath::new(&other_path, None)));
        let strictness = |route: Option<&Route>| {
            route.map_or((Action::Limit, false, 1, 0), |it| {
                (it.action, it.domain.is_some(), it.cost.unwrap_or(1), it.templates.len())
            })
        };
        if strictness(other) > strictness(route) { other } else { route }
    }

    /// An earlier route, if such routes take every request that this one matches.
    pub fn route_that_hides(&self, route: &Route) -> Option<&Route> {
        let sizes = route.conditions.iter().map(|condition| condition.patterns.len());
        let probes = sizes.fold(route.paths.len().max(1), usize::saturating_mul);
        if probes > MAX_PROBES {
            return None;
        }
        // A pattern that covers another's text, with its `*` as a plain byte, covers all that the other does.
        let first_for = |mut probe: usize| {
            let mut choose = |count: usize| {
                let choice = probe % count.max(1);
                probe /= count.max(1);
                choice
            };
            let path = route.paths.get(choose(route.paths.len()));
            let path = path.map(|pattern| RoutedPath::new(&pattern.spelt, Some(&pattern.spelt)));
            let values: Vec<_> = route
                .conditions
                .iter()
                .map(|it| (it.field, &*it.patterns[choose(it.patterns.len())]))
                .collect();
            let value_of = |field| values.iter().find(|(id, _)| *id == field).map(|(_, value)| *value);
            self.index.first(&self.routes, path.as_ref(), &value_of).filter(|&first| first < route.number)
        };
        let earlier: Vec<_> = (0..probes).map(first_for).collect::<Option<_>>()?;
        earlier.first().map(|&first| &self.routes[first])
    }
}

impl RequestTemplate {
    /// Those in its values.
    pub fn fields(&self) -> impl Iterator<Item = FieldId> {
        self.entries.iter().flat_map(|(_, value)| value).filter_map(|piece| match piece {
            Piece::Field(field) => Some(*field),
            Piece::Text(_) => None,
        })
    }
}

impl fmt::Display for RequestTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// One request's value of each field, which is read when it is first asked for.
struct FieldValues<'f, 'a> {
    fields: &'f [Field],
    request: SentRequest<'a>,
    values: SmallVec<[OnceCell<Value<'a>>; 8]>,
}

type Value<'a> = Option<Cow<'a, [u8]>>;

impl<'f, 'a> FieldValues<'f, 'a> {
    fn new(fields: &'f [Field], request: &'a Descriptor) -> Self {
        let values = fields.iter().map(|_| OnceCell::new()).collect();
        Self { fields, request: SentRequest::new(request), values }
    }

    fn get(&self, field: FieldId) -> Option<&[u8]> {
        self.values[field.0].get_or_init(|| self.fields[field.0].read(&self.request)).as_deref()
    }

    fn left_out(&self, template: &RequestTemplate) -> Option<LeftOut<'f>> {
        if let Some(present) = template.unless.iter().find(|&&field| self.get(field).is_some()) {
            return Some(LeftOut::Has(&self.fields[present.0]));
        }
        let absent = template.fields().find(|&field| self.get(field).is_none())?;
        Some(LeftOut::Lacks(&self.fields[absent.0]))
    }

    fn has_ambiguous_path(&self, template: &RequestTemplate) -> bool {
        template.fields().any(|field| self.fields[field.0].is_path())
            && self.request.target().is_some_and(|target| target.is_ambiguous)
    }

    /// A field's bytes only ever become part of one value. The keys are copied too, since to share the
    /// template's would make all threads count references to them.
    fn fill(
        &self,
        template: &RequestTemplate,
        buffer: &mut BytesMut,
        room: &mut usize,
    ) -> Result<Vec<Entry>, TooLarge> {
        let mut entries = Vec::with_capacity(template.entries.len());
        for (key, pieces) in &template.entries {
            buffer.extend_from_slice(key);
            let key = buffer.split().freeze();
            for piece in pieces {
                let bytes = match piece {
                    Piece::Text(text) => text,
                    Piece::Field(field) => self.get(*field).unwrap_or_default(),
                };
                *room = room.checked_sub(bytes.len()).ok_or(TooLarge)?;
                buffer.extend_from_slice(bytes);
            }
            entries.push(Entry { key, value: buffer.split().freeze() });
        }
        Ok(entries)
    }
}
