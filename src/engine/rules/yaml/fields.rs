//! Every field of a rule file. The reader and the JSON Schema both follow these tables.

use crate::engine::{
    algorithm::{Algorithm, MAX_LIMIT, Period, Unit},
    rules::{
        Metadata,
        limits::COUNT_REJECTED,
        metering::MAX_PERCENT,
        spec::{
            At, CostSpec, DomainSpec, Flag, ForwardAuthSpec, Keys, LimitSpec, Number, PatternMap, Patterns,
            PlanSpec, ReplacesSpec, RequestsSpec, RouteSpec, RuleSpec, TemplateSpec, Text, TextMap,
        },
    },
};

/// A kind of map, which is read into an `S`.
pub struct Shape<S: 'static> {
    /// With its article, for messages.
    pub name: &'static str,
    pub example: &'static str,
    pub required: &'static [&'static str],
    pub fields: &'static [SpecField<S>],
}

pub struct SpecField<S> {
    pub name: &'static str,
    pub slot: FieldSlot<S>,
    pub help: &'static str,
}

/// What a field holds, and where that goes. Ranges and words are for editors: validation has its own.
pub enum FieldSlot<S> {
    Text(fn(&mut S) -> &mut Text),
    Word(fn(&mut S) -> &mut Text, fn() -> Vec<&'static str>),
    Texts(fn(&mut S) -> &mut Vec<At<String>>),
    TextMap(fn(&mut S) -> &mut TextMap),
    Keys(fn(&mut S) -> &mut Keys),
    Number(fn(&mut S) -> &mut Number, (u64, u64)),
    Numbers(fn(&mut S) -> &mut Vec<At<u64>>, (u64, u64)),
    Flag(fn(&mut S) -> &mut Flag),
    Metadata(fn(&mut S) -> &mut Option<Metadata>),
    Rules(fn(&mut S) -> &mut Vec<RuleSpec>),
    Limit(fn(&mut S) -> &mut Vec<LimitSpec>),
    Limits(fn(&mut S) -> &mut Vec<LimitSpec>),
    Plans(fn(&mut S) -> &mut Vec<PlanSpec>),
    Replaces(fn(&mut S) -> &mut Vec<ReplacesSpec>),
    ForwardAuth(fn(&mut S) -> &mut Option<ForwardAuthSpec>),
    Requests(fn(&mut S) -> &mut Option<RequestsSpec>),
    Routes(fn(&mut S) -> &mut Vec<RouteSpec>),
    /// Each is a text or a map.
    Templates(fn(&mut S) -> &mut Vec<TemplateSpec>),
    PlainTemplates(fn(&mut S) -> &mut Vec<TemplateSpec>),
    /// Like `Text`, but it may not be empty.
    Name(fn(&mut S) -> &mut Text),
    /// Like `Texts`, but neither it nor any of them may be empty.
    Patterns(fn(&mut S) -> &mut Patterns),
    When(fn(&mut S) -> &mut PatternMap),
    /// A whole number, or a map from fields to weights.
    Cost(fn(&mut S) -> &mut Option<At<CostSpec>>),
    Ignored,
}

pub const fn field<S>(name: &'static str, slot: FieldSlot<S>, help: &'static str) -> SpecField<S> {
    SpecField { name, slot, help }
}

impl<S> Shape<S> {
    pub fn field(&self, name: &str) -> Option<&SpecField<S>> {
        self.fields.iter().find(|field| field.name == name)
    }
}

pub static DOCUMENT: Shape<DomainSpec> = Shape {
    name: "a rule file",
    example: "domain: shop",
    required: &["domain"],
    fields: &[
        field(
            "domain",
            FieldSlot::Text(|s| &mut s.domain),
            "The domain that Envoy's rate-limit filter sends.",
        ),
        field("descriptors", FieldSlot::Rules(|s| &mut s.rules), "The rules for a descriptor's first entry."),
        field(
            "requests",
            FieldSlot::Requests(|s| &mut s.requests),
            "How an HTTP request becomes descriptors, what it costs, and which are exempt.",
        ),
        field("tests", FieldSlot::Ignored, "Tests for `ratelimitd test`. The service ignores them."),
        field(
            "forward_auth",
            FieldSlot::ForwardAuth(|s| &mut s.forward_auth),
            "The settings of /auth/DOMAIN, for nginx, Traefik and Caddy.",
        ),
        field("name", FieldSlot::Ignored, "Ignored."),
    ],
};

pub static DESCRIPTOR: Shape<RuleSpec> = Shape {
    name: "a descriptor",
    example: "key: user",
    required: &["key"],
    fields: &[
        field("key", FieldSlot::Text(|s| &mut s.key), "The entry's key: literal and case-sensitive."),
        field(
            "value",
            FieldSlot::Text(|s| &mut s.value),
            "Exact text, or a pattern with *. Absent: any value.",
        ),
        field("regex", FieldSlot::Text(|s| &mut s.regex), "Instead of value: a regex for the whole value."),
        field("cidr", FieldSlot::Texts(|s| &mut s.cidr), "Instead of value: one network, or a list."),
        field(
            "share_threshold",
            FieldSlot::Flag(|s| &mut s.share_threshold),
            "Matched values share a counter.",
        ),
        field("ipv4_prefix", FieldSlot::Number(|s| &mut s.ipv4_prefix, (0, 32)), "Count per IPv4 network."),
        field("ipv6_prefix", FieldSlot::Number(|s| &mut s.ipv6_prefix, (0, 128)), "Count per IPv6 network."),
        field("rate_limit", FieldSlot::Limit(|s| &mut s.limits), "One limit."),
        field("rate_limits", FieldSlot::Limits(|s| &mut s.limits), "Several limits, which all apply."),
        field(
            "plans",
            FieldSlot::Plans(|s| &mut s.plans),
            "Named lists of limits, which overrides choose from.",
        ),
        field("exempt", FieldSlot::Flag(|s| &mut s.exempt), "The whole call is OK, and charges nothing."),
        field("shadow_mode", FieldSlot::Flag(|s| &mut s.shadow_mode), "Count, but never refuse or delay."),
        field("quota_mode", FieldSlot::Flag(|s| &mut s.quota_mode), "Refuse only when all quotas are spent."),
        field(
            "detailed_metric",
            FieldSlot::Flag(|s| &mut s.detailed_metric),
            "Values in Go-style metric names.",
        ),
        field(
            "value_to_metric",
            FieldSlot::Flag(|s| &mut s.value_to_metric),
            "The same, for this entry only.",
        ),
        field("metadata", FieldSlot::Metadata(|s| &mut s.metadata), "Any map, for Envoy's dynamic metadata."),
        field("descriptors", FieldSlot::Rules(|s| &mut s.rules), "The rules for the next entry."),
    ],
};

pub static LIMIT: Shape<LimitSpec> = Shape {
    name: "a limit",
    example: "{unit: minute, requests_per_unit: 60}",
    required: &[],
    fields: &[
        field(
            "requests_per_unit",
            FieldSlot::Number(|s| &mut s.requests_per_unit, (0, MAX_LIMIT)),
            "Hits allowed in each period.",
        ),
        field("unit", FieldSlot::Word(|s| &mut s.unit, || Unit::ALL.map(Unit::name).into()), "The period."),
        field(
            "unit_multiplier",
            FieldSlot::Number(|s| &mut s.unit_multiplier, (1, Period::MAX_SECONDS)),
            "The period is this many units, and 10 years at most.",
        ),
        field("unlimited", FieldSlot::Flag(|s| &mut s.unlimited), "No limit, and no unit."),
        field("name", FieldSlot::Text(|s| &mut s.name), "Shown in the answer, and used by replaces."),
        field(
            "replaces",
            FieldSlot::Replaces(|s| &mut s.replaces),
            "Limits to drop from a call that has this one.",
        ),
        field(
            "algorithm",
            FieldSlot::Word(|s| &mut s.algorithm, || Algorithm::NAMED.map(Algorithm::name).into()),
            "How hits are counted. Default: fixed_window.",
        ),
        field(
            "burst",
            FieldSlot::Number(|s| &mut s.burst, (1, MAX_LIMIT)),
            "A bucket's capacity. Default: requests_per_unit.",
        ),
        field(
            "max_delay",
            FieldSlot::Text(|s| &mut s.max_delay),
            "How long a bucket may hold a call: 250ms, 2s.",
        ),
        field(
            "soft_percent",
            FieldSlot::Number(|s| &mut s.soft_percent, (0, MAX_LIMIT)),
            "This much above the capacity is still let through.",
        ),
        field("timezone", FieldSlot::Text(|s| &mut s.timezone), "Follow the calendar of this IANA zone."),
        field(
            "count_rejected",
            FieldSlot::Word(|s| &mut s.count_rejected, || COUNT_REJECTED.map(|(word, _)| word).into()),
            "Which refused calls are charged.",
        ),
        field("postpaid", FieldSlot::Flag(|s| &mut s.postpaid), "Hits are reported after the response."),
        field(
            "reserve",
            FieldSlot::Flag(|s| &mut s.reserve),
            "A call's hits are an estimate, which is settled when its cost is known.",
        ),
        field("metered", FieldSlot::Flag(|s| &mut s.metered), "Keep a record of each caller's usage."),
        field(
            "notify_at",
            FieldSlot::Numbers(|s| &mut s.notify_at, (1, MAX_PERCENT)),
            "Post an event at these percentages of the limit.",
        ),
        field("dry_run", FieldSlot::Flag(|s| &mut s.dry_run), "A trial, with no part in any answer."),
        field(
            "on_reject",
            FieldSlot::Word(|s| &mut s.on_reject, || vec!["enqueue"]),
            "Also store a refused call, and deliver it when there is room.",
        ),
        field(
            "count_by",
            FieldSlot::Keys(|s| &mut s.count_by),
            "Count by the limit's name and these keys only. []: one counter for everyone.",
        ),
        field(
            "lockout",
            FieldSlot::Texts(|s| &mut s.lockout),
            "How long each offence locks the counter: 15m, or [1m, 10m, 1h].",
        ),
        field(
            "forgive_after",
            FieldSlot::Text(|s| &mut s.forgive_after),
            "Offences are forgotten this long after the last lockout. Default: 24h.",
        ),
        field(
            "max_in_flight",
            FieldSlot::Number(|s| &mut s.max_in_flight, (0, MAX_LIMIT)),
            "For concurrency: how many requests may run at once.",
        ),
        field(
            "lease",
            FieldSlot::Text(|s| &mut s.lease),
            "How long a slot stays taken if nobody frees it (5m), or an estimate can be settled (15m).",
        ),
        field(
            "fair_by",
            FieldSlot::Text(|s| &mut s.fair_by),
            "Each value of this key gets a fair share of the counter that count_by chooses.",
        ),
    ],
};

pub static REPLACES: Shape<ReplacesSpec> = Shape {
    name: "an entry of `replaces`",
    example: "name: reads",
    required: &["name"],
    fields: &[field("name", FieldSlot::Text(|s| &mut s.name), "The name of the limit to drop.")],
};
