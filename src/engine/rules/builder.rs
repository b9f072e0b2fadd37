//! Validates a domain's rules from any source, and grows its tree from them.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt, iter, mem,
    sync::Arc,
};

use super::{
    LimitSettings, Location, Matcher, MetadataValue, Problems, Rule, RuleLimit, RulePlan, RuleSet,
    address::Prefixes,
    forward_auth::ForwardAuth,
    limits, literal_values, metering,
    open_prefixes::OpenPrefixes,
    plans,
    problem::{Fault, Report, Source, Span, quoted},
    regexes::Regexes,
    request_warnings::RequestWarnings,
    requests,
    rule::RuleSettings,
    sharing::Shared,
    spec::{At, DomainSpec, ForwardAuthSpec, LimitSpec, Number, RequestsSpec, RuleSpec, refuse_beside},
    tree::Tree,
};
use crate::engine::{Capabilities, algorithm::Calendar};

pub const MAX_LIMITS_PER_RULE: usize = 32;
pub const MAX_PLANS_PER_RULE: usize = 100;

/// Every rule repeats the keys and values above it, so a long one can be multiplied.
const MAX_PATH_BYTES: usize = 128 << 20;

/// A map is three levels of protobuf, and Envoy drops an answer of more than a hundred.
const MAX_METADATA_DEPTH: usize = 24;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether a domain may be defined in several places.
    pub merge_domains: bool,
    /// Whether files load as in the Go service: one broken file stops all, and a domain's folder is no one place.
    pub all_or_nothing: bool,
    /// Whether `::ffff:192.0.2.1` is another value than `192.0.2.1`, but to a rule for networks.
    pub keep_mapped_addresses: bool,
    /// Whether each IPv6 address has a counter of its own, unless its rule has an `ipv6_prefix`.
    pub whole_addresses: bool,
    pub calendar: Calendar,
    /// If a limit may not enqueue: the cause, and the remedy.
    pub no_queue: Option<(&'static str, &'static str)>,
    /// Whether a limit may not notify, for lack of a webhook.
    pub no_events: bool,
    /// How many entries a sliding log can have and stay exact, if there is such a bound.
    pub max_log_entries: Option<usize>,
    /// The bytes that loading one file or folder may take, if there is such a bound and there are others beside it.
    pub memory_to_load: Option<usize>,
    /// What the store can do. Rules that need more are refused.
    pub capabilities: Capabilities,
}

pub struct Loaded {
    pub rules: RuleSet,
    pub warnings: Problems,
}

/// How much of the bounds the domains that share them have used.
#[derive(Default)]
pub(super) struct BuildTotals {
    regexes: Regexes,
    path_bytes: usize,
}

pub(super) struct Builder<'t> {
    report: Report,
    /// Whether errors have been taken out of the report.
    has_failed: bool,
    options: Options,
    tree: Tree,
    /// Where the domain was first named.
    location: Option<Location>,
    /// The rules with a pattern or regex, by path. The tree finds other duplicates.
    patterns: HashMap<String, usize>,
    prefixes: OpenPrefixes,
    rule_settings: Shared<RuleSettings>,
    limit_settings: Shared<LimitSettings>,
    limit_count: usize,
    totals: &'t mut BuildTotals,
}

/// Where in the sources, and in the tree, a rule is being added.
#[derive(Clone, Copy)]
struct Position<'a> {
    source: &'a Source,
    parent: Option<usize>,
}

/// Builds all domains or none, for a source that is not files. `errors` are those that it has found itself.
pub fn compile(
    specs: Vec<(Source, DomainSpec)>,
    mut errors: Problems,
    options: Options,
) -> Result<Loaded, Problems> {
    let mut by_domain: BTreeMap<Arc<str>, Vec<_>> = BTreeMap::new();
    for (source, spec) in specs {
        match domain_of(&spec) {
            Ok(name) => by_domain.entry(name.as_str().into()).or_default().push((source, spec)),
            Err(fault) => errors.add(&source, fault),
        }
    }
    let mut totals = BuildTotals::default();
    let mut trees = Vec::new();
    let mut warnings = Problems::warnings();
    for (domain, specs) in by_domain {
        let mut builder = Builder::new(&domain, options, &mut totals);
        specs.into_iter().for_each(|(source, spec)| builder.add(&source, spec));
        errors.extend(&builder.take_errors());
        let (tree, of_domain) = builder.finish();
        trees.extend(tree);
        warnings.extend(&of_domain);
    }
    if errors.is_empty() { Ok(Loaded { rules: RuleSet::of(trees), warnings }) } else { Err(errors) }
}

pub(super) fn domain_of(spec: &DomainSpec) -> Result<&At<String>, Fault> {
    let remedy = "add `domain:` with the name that Envoy's rate-limit filter sends";
    spec.domain.as_ref().ok_or_else(|| spec.span.fault("these rules have no `domain`", remedy))
}

/// The cause and the remedy.
pub(super) fn already_defined(domain: &str, first: impl fmt::Display) -> (String, &'static str) {
    let cause = format!("the domain {} is already defined at {first}", quoted(domain));
    (cause, "keep its rules in one place, or pass --merge-domains")
}

impl BuildTotals {
    fn are_past_a_bound(&self) -> bool {
        self.path_bytes > MAX_PATH_BYTES || self.regexes.are_too_many()
    }
}

impl<'t> Builder<'t> {
    pub fn new(domain: &Arc<str>, options: Options, totals: &'t mut BuildTotals) -> Self {
        Self {
            report: Report::default(),
            has_failed: false,
            options,
            tree: Tree::new(domain.clone(), options.keep_mapped_addresses),
            location: None,
            patterns: HashMap::new(),
            prefixes: OpenPrefixes::default(),
            rule_settings: Shared::default(),
            limit_settings: Shared::default(),
            limit_count: 0,
            totals,
        }
    }

    /// Adds a document of this domain.
    pub fn add(&mut self, source: &Source, mut spec: DomainSpec) {
        if let Err(fault) = self.admit(source, &spec) {
            return self.report.errors.add(source, fault);
        }
        let first_rule = self.tree.rules().len();
        self.tree.reserve(count(&spec.rules));
        self.add_rules(Position { source, parent: None }, mem::take(&mut spec.rules));
        if let Some(Err(faults)) = spec.requests.as_ref().map(|it| self.add_requests(source, it)) {
            for fault in faults {
                self.report.errors.add(source, fault);
            }
        }
        if let Some(Err(fault)) = spec.forward_auth.as_ref().map(|it| self.add_forward_auth(it, &spec)) {
            self.report.errors.add(source, fault);
        }
        if self.is_sound() && (spec.requests.is_some() || spec.forward_auth.is_some()) {
            self.warn_of_requests(source, &spec, first_rule);
        }
    }

    /// Those of the documents that were added since it was last asked.
    pub fn take_errors(&mut self) -> Problems {
        self.has_failed = !self.is_sound();
        mem::replace(&mut self.report.errors, Problems::errors())
    }

    /// The tree, unless there were errors, and the warnings.
    pub fn finish(mut self) -> (Option<Tree>, Problems) {
        if !self.is_sound() {
            return (None, self.report.warnings);
        }
        self.warn_of_unknown_replaces();
        if !self.options.whole_addresses {
            super::address_keys::set_default_prefixes(&mut self.tree, &mut self.rule_settings);
        }
        self.tree.index_patterns(&mut self.totals.regexes);
        (Some(self.tree), self.report.warnings)
    }

    fn is_sound(&self) -> bool {
        !self.has_failed && self.report.errors.is_empty()
    }

    fn admit(&mut self, source: &Source, spec: &DomainSpec) -> Result<(), Fault> {
        let name = domain_of(spec)?;
        if let Some(first) = self.location.as_ref().filter(|_| !self.options.merge_domains) {
            let (cause, remedy) = already_defined(name, first);
            return Err(name.span.fault(cause, remedy));
        }
        self.location.get_or_insert_with(|| source.locate(name.span));
        if self.totals.are_past_a_bound() && self.is_sound() {
            let cause = "the rules beside these have used up the room for regexes or paths";
            return Err(name.span.fault(cause, "make those smaller"));
        }
        Ok(())
    }

    fn add_requests(&mut self, source: &Source, spec: &RequestsSpec) -> Result<(), Vec<Fault>> {
        match self.tree.requests.replace(requests::validate(source, spec)?) {
            Some(_) => Err(vec![spec.span.fault("this domain already has `requests`", "keep one")]),
            None => Ok(()),
        }
    }

    fn add_forward_auth(&mut self, spec: &ForwardAuthSpec, document: &DomainSpec) -> Result<(), Fault> {
        // Its `requests` may be in another document, or have been refused.
        let may_have_requests = self.options.merge_domains || !self.is_sound();
        if spec.templates.is_empty() && document.requests.is_none() && !may_have_requests {
            let cause = "`forward_auth` has no `descriptors`, and the domain has no `requests`";
            let remedy = r#"add `requests: {descriptors: ["remote_address={client_ip}"]}` to the domain"#;
            return Err(spec.span.fault(cause, remedy));
        }
        match self.tree.forward_auth.replace(ForwardAuth::validate(spec)?) {
            Some(_) => Err(spec.span.fault("this domain already has `forward_auth`", "keep one")),
            None => Ok(()),
        }
    }

    /// The rules of the document `spec` begin at `first_rule`.
    fn warn_of_requests(&mut self, source: &Source, spec: &DomainSpec, first_rule: usize) {
        let domain = self.tree.as_domain();
        let mut warnings =
            RequestWarnings::new(domain, &self.tree.rules()[first_rule..], self.options.merge_domains);
        if let Some(forward_auth) = &spec.forward_auth {
            warnings.check_forward_auth(forward_auth);
        }
        if let Some(requests) = &spec.requests {
            warnings.check_requests(requests);
        }
        let out_of_reach = warnings.rules_out_of_reach();
        let (errors, warnings) = warnings.finish();
        for error in errors {
            self.report.errors.add(source, error);
        }
        for warning in warnings {
            self.report.warnings.add(source, warning);
        }
        for rule in out_of_reach {
            let cause = format!("no request can reach the rule {}", quoted(&rule.path));
            let remedy = "give `requests` a descriptor with its keys, unless other callers send one";
            self.report.warnings.add_at(&rule.location, cause, remedy);
        }
    }

    fn add_rules(&mut self, position: Position<'_>, specs: Vec<RuleSpec>) {
        for mut spec in specs {
            if self.totals.are_past_a_bound() {
                return;
            }
            match self.add_rule(position, &mut spec) {
                Ok(index) => self.add_rules(Position { parent: Some(index), ..position }, spec.rules),
                Err(fault) => self.refuse(position, &spec, fault),
            }
        }
    }

    fn add_rule(&mut self, position: Position<'_>, spec: &mut RuleSpec) -> Result<usize, Fault> {
        let limits = self.limits(position, spec, &spec.limits);
        let plans = self.plans(position, spec, &limits);
        let Some(key) = &spec.key else {
            return Err(spec.span.fault("this descriptor has no `key`", "add the `key` that Envoy sends"));
        };
        let matcher = Matcher::new(spec, &mut self.totals.regexes)?;
        check_flags(spec, key, &matcher)?;
        check_metadata(spec)?;
        for warning in warnings(spec).chain(literal_values::warning(spec)) {
            self.warn(position, spec, warning);
        }
        let index = self.tree.rules().len();
        let path = self.path(position.parent, &matcher.step(key), spec.span)?;
        let settings = RuleSettings {
            domain: self.tree.name().clone(),
            key: key.value.clone(),
            prefixes: Prefixes {
                ipv4: prefix("ipv4_prefix", spec.ipv4_prefix, 32)?,
                ipv6: prefix("ipv6_prefix", spec.ipv6_prefix, 128)?,
            },
            plans,
            exempt: spec.exempt.is_some(),
            shadow_mode: spec.shadow_mode.is_some(),
            quota_mode: spec.quota_mode.is_some(),
            share_threshold: spec.share_threshold.is_some(),
            detailed_metric: spec.detailed_metric.is_some(),
            value_to_metric: spec.value_to_metric.is_some(),
            metadata: spec.extras.as_mut().and_then(|extras| extras.metadata.take()),
        };
        let rule = Rule {
            index,
            place: index as u32,
            parent_distance: position.parent.map_or(0, |parent| (index - parent) as u32),
            matcher,
            path,
            location: position.source.locate(spec.span),
            limits: limits.into_iter().collect(),
            settings: self.rule_settings.share(settings),
        };
        let wider = self.prefixes.add(&rule);
        self.insert(rule, spec.span)?;
        if let Some(wider) = wider.map(|wider| &self.tree.rules()[wider]) {
            let cause = format!("this rule is never reached: {} comes first", quoted(&wider.path));
            let remedy = format!("move it above the rule at {}", wider.location);
            self.warn(position, spec, spec.span.fault(cause, remedy));
        }
        Ok(index)
    }

    fn refuse(&mut self, position: Position<'_>, spec: &RuleSpec, fault: Fault) {
        let fault = self.name_rule(position, spec, fault);
        self.report.errors.add(position.source, fault);
    }

    fn warn(&mut self, position: Position<'_>, spec: &RuleSpec, fault: Fault) {
        let fault = self.name_rule(position, spec, fault);
        self.report.warnings.add(position.source, fault);
    }

    /// Where there is no line to point at, the rule is named.
    fn name_rule(&self, position: Position<'_>, spec: &RuleSpec, mut fault: Fault) -> Fault {
        if let Some(key) = spec.key.as_ref().filter(|_| fault.span.line == 0) {
            let step = spec.value.as_ref().map_or(key.to_string(), |value| format!("{}={}", **key, **value));
            let above =
                position.parent.map(|parent| format!(" under {}", quoted(&self.tree.rules()[parent].path)));
            fault.cause = format!("in {}{}, {}", quoted(&step), above.unwrap_or_default(), fault.cause);
        }
        fault
    }

    fn path(&mut self, parent: Option<usize>, step: &str, span: Span) -> Result<String, Fault> {
        let path = match parent {
            Some(parent) => [&self.tree.rules()[parent].path, ",", step].concat(),
            None => step.to_owned(),
        };
        self.totals.path_bytes += path.len();
        if self.totals.path_bytes > MAX_PATH_BYTES {
            let cause =
                format!("the paths of all rules together are limited to {} MiB", MAX_PATH_BYTES >> 20);
            return Err(span.fault(cause, "shorten the keys and values above this rule"));
        }
        Ok(path)
    }

    fn insert(&mut self, rule: Rule, span: Span) -> Result<(), Fault> {
        let index = rule.index;
        let same_pattern = match rule.matcher {
            Matcher::Pattern(_) | Matcher::Regex(_) => self.patterns.insert(rule.path.clone(), index),
            _ => None,
        };
        let Some(rival) = self.tree.add(rule).or(same_pattern) else {
            return Ok(());
        };
        let rule = &self.tree.rules()[index];
        let first = &self.tree.rules()[rival].location;
        let cause = match rule.matcher {
            Matcher::Cidr(_) => {
                format!("a network of {} already has a rule at {first}", quoted(&rule.path))
            }
            _ => format!("the rule {} is already defined at {first}", quoted(&rule.path)),
        };
        Err(span.fault(cause, "keep one; to give it several limits, list them under `rate_limits`"))
    }

    fn plans(&mut self, position: Position<'_>, rule: &RuleSpec, own: &[RuleLimit]) -> Vec<RulePlan> {
        if let Some(extra) = rule.plans.get(MAX_PLANS_PER_RULE) {
            let cause = format!("a rule is limited to {MAX_PLANS_PER_RULE} plans");
            self.refuse(
                position,
                rule,
                extra.name.span.fault(cause, "give single callers overrides instead"),
            );
            return Vec::new();
        }
        if let Some(first) = rule.plans.first()
            && let Some(cause) = self.options.capabilities.refuses_shared("the overrides that choose `plans`")
        {
            self.refuse(position, rule, limits::beyond_the_store(cause, first.name.span));
            return Vec::new();
        }
        let mut valid = Vec::with_capacity(rule.plans.len());
        for spec in &rule.plans {
            if let Err(fault) = plans::check_name(spec) {
                self.refuse(position, rule, fault);
            }
            let plan =
                RulePlan { name: spec.name.value.clone(), limits: self.limits(position, rule, &spec.limits) };
            if let Some(warning) = plans::count_that_is_lost(spec, &plan, own, &valid) {
                self.report.warnings.add(position.source, warning);
            }
            valid.push(plan);
        }
        valid
    }

    fn limits(&mut self, position: Position<'_>, rule: &RuleSpec, specs: &[LimitSpec]) -> Vec<RuleLimit> {
        if let Some(extra) = specs.get(MAX_LIMITS_PER_RULE) {
            let cause = format!("a rule is limited to {MAX_LIMITS_PER_RULE} limits");
            self.refuse(position, rule, extra.span.fault(cause, "remove some"));
            return Vec::new();
        }
        let mut valid: Vec<RuleLimit> = Vec::with_capacity(specs.len());
        let mut warnings = Vec::new();
        for spec in specs {
            let path = self.keys_down_to(position, rule);
            match limits::validate(spec, &path, self.options, &mut warnings)
                .and_then(|settings| metering::apply(spec, self.options, settings))
            {
                Ok(_)
                    if !valid.is_empty()
                        && let Some(cause) =
                            self.options.capabilities.refuses_limit_with("a second limit in one rule") =>
                {
                    self.refuse(position, rule, limits::beyond_the_store(cause, spec.span));
                }
                Ok(limit) if valid.iter().any(|other| limits::share_a_counter(other, &limit)) => {
                    let cause =
                        "two limits of this rule have the same algorithm and period, and so one counter";
                    let remedy = "keep the lower one, count them apart with `count_by`, or try this one with `dry_run: true`";
                    self.refuse(position, rule, spec.span.fault(cause, remedy));
                }
                Ok(settings) => {
                    let index = self.limit_count + valid.len();
                    valid.push(RuleLimit { index, settings: self.limit_settings.share(settings) });
                }
                Err(fault) => self.refuse(position, rule, fault),
            }
        }
        warnings.into_iter().for_each(|warning| self.warn(position, rule, warning));
        self.limit_count += valid.len();
        valid
    }

    fn keys_down_to<'a>(&'a self, position: Position<'_>, rule: &'a RuleSpec) -> Vec<&'a str> {
        let rules = self.tree.rules();
        let above = iter::successors(position.parent, |&index| rules[index].parent());
        let own = rule.key.iter().map(|key| key.as_str());
        let mut keys: Vec<_> = own.chain(above.map(|index| rules[index].key.as_str())).collect();
        keys.reverse();
        keys
    }

    fn warn_of_unknown_replaces(&mut self) {
        let limits =
            || self.tree.rules().iter().flat_map(|rule| rule.all_limits().map(move |limit| (rule, limit)));
        let named = limits().filter(|(_, limit)| !limit.name.is_empty());
        let names: HashSet<_> = named.map(|(_, limit)| &limit.name).collect();
        for (rule, limit) in limits() {
            for name in limit.replaces.iter().filter(|name| !names.contains(name)) {
                let mut cause =
                    format!("`replaces` names {}, but no limit of this domain has that name", quoted(name));
                if rule.location.line.is_none() {
                    cause = format!("in {}, {cause}", quoted(&rule.path));
                }
                let remedy = "correct it, or give that `name` to the limit that it replaces";
                self.report.warnings.add_at(&rule.location, cause, remedy);
            }
        }
    }
}

fn count(specs: &[RuleSpec]) -> usize {
    specs.iter().map(|spec| 1 + count(&spec.rules)).sum()
}

fn prefix(field: &str, length: Number, most: u8) -> Result<Option<u8>, Fault> {
    match length {
        Some(length) if length.value > most.into() => Err(length
            .span
            .fault(format!("`{field}` is out of range"), format!("use a length from 0 to {most}"))),
        _ => Ok(length.map(|length| length.value as u8)),
    }
}

fn check_flags(spec: &RuleSpec, key: &str, matcher: &Matcher) -> Result<(), Fault> {
    // The Go service takes a `*` in the key for a pattern, so such a file must still load.
    if let Some(span) = spec.share_threshold
        && matches!(matcher, Matcher::Any | Matcher::Exact(_))
        && !key.contains('*')
    {
        let cause = "`share_threshold` needs a `value` with `*`, a `regex` or a `cidr`";
        return Err(
            span.fault(cause, "remove it, or write `value: \"*\"` to share one counter among all values")
        );
    }
    let lockout = spec.limits.iter().find_map(|limit| limit.lockout.first());
    refuse_beside("quota_mode", spec.quota_mode, &[("lockout", lockout.map(|first| first.span))])?;
    if let Some(span) = spec.exempt.and(spec.shadow_mode) {
        return Err(span.fault("`shadow_mode` does not go with `exempt`", "remove one of them"));
    }
    Ok(())
}

fn check_metadata(spec: &RuleSpec) -> Result<(), Fault> {
    fn depth<'a>(values: impl Iterator<Item = &'a MetadataValue>) -> usize {
        let below = values.map(|value| match value {
            MetadataValue::Map(map) => depth(map.values()),
            MetadataValue::List(list) => depth(list.iter()),
            _ => 0,
        });
        1 + below.max().unwrap_or(0)
    }
    if spec.metadata.as_ref().is_some_and(|map| depth(map.values()) > MAX_METADATA_DEPTH) {
        return Err(spec
            .span
            .fault(format!("`metadata` is limited to {MAX_METADATA_DEPTH} levels"), "flatten it"));
    }
    Ok(())
}

/// What is valid but seldom meant.
fn warnings(spec: &RuleSpec) -> impl Iterator<Item = Fault> {
    let shadow_if = |condition: bool| spec.shadow_mode.filter(|_| condition);
    // Envoy Gateway makes a route's name, `*` and all, both key and value, and marks each step of a shadow rule.
    let is_own_value = |key: &str| spec.value.as_ref().is_some_and(|value| **value == key);
    let all_below_are_shadows =
        !spec.rules.is_empty() && spec.rules.iter().all(|it| it.shadow_mode.is_some());
    let doubts = [
        (
            spec.key.as_ref().filter(|key| key.contains('*') && !is_own_value(key)).map(|key| key.span),
            "a `*` in a key is literal",
            "for a pattern, put the `*` in `value`",
        ),
        (
            shadow_if(spec.limits.is_empty() && spec.plans.is_empty() && !all_below_are_shadows),
            "`shadow_mode` has no effect on a rule with no limit",
            "nested rules do not inherit it; set it on each rule that has a limit",
        ),
        (
            shadow_if(spec.limits.iter().any(|limit| !limit.replaces.is_empty())),
            "with `shadow_mode`, `replaces` still drops the limit that it names, which changes verdicts",
            "remove `replaces` while you try the limit",
        ),
        (
            shadow_if(spec.quota_mode.is_some()),
            "with `shadow_mode`, this `quota_mode` rule is never over its limit, which changes verdicts",
            "try the limit with `dry_run` instead",
        ),
        (
            spec.exempt.filter(|_| !spec.limits.is_empty()),
            "the limits of an `exempt` rule never apply",
            "remove them, or `exempt`",
        ),
    ];
    doubts.into_iter().filter_map(|(span, cause, remedy)| Some(span?.fault(cause, remedy)))
}
