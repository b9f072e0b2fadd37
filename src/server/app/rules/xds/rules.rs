//! Rules as a control plane sends them: one resource for each domain.

use prost::Message;
use prost_types::Any;

use crate::{
    engine::rules::{
        self, Fault, Loaded, Options, Problems, Source, Span, quoted,
        spec::{At, DomainSpec, Flag, LimitExtras, LimitSpec, ReplacesSpec, RuleExtras, RuleSpec, Text},
    },
    server::{
        messages,
        messages::xds::{CONFIG_TYPE, Config, Descriptor, Policy, Unit},
    },
};

pub fn compile(resources: &[Any], options: Options) -> Result<Loaded, Problems> {
    let mut specs = Vec::new();
    let mut errors = Problems::errors();
    let mut configs: Vec<_> = resources.iter().map(decode).enumerate().collect();
    // A control plane may shuffle its resources, and the same rules must give the same report.
    configs.sort_by_cached_key(|(_, config)| config.as_ref().ok().map(|config| config.domain.clone()));
    for (index, config) in configs {
        let numbered = || Source::named(format!("xDS resource {}", index + 1));
        match config {
            Ok(Config { name, domain, descriptors }) => {
                let known_as = [&name, &domain].into_iter().find(|name| !name.is_empty());
                let named = |name: &String| Source::named(format!("xDS resource {}", quoted(name)));
                let source = known_as.map_or_else(numbered, named);
                let spec =
                    DomainSpec { domain: text(domain), rules: rules(descriptors), ..Default::default() };
                specs.push((source, spec));
            }
            Err(fault) => errors.add(&numbered(), fault),
        }
    }
    rules::compile(specs, errors, options)
}

fn decode(resource: &Any) -> Result<Config, Fault> {
    let fault = |cause| Span::default().fault(cause, "send a RateLimitConfig");
    // What comes before the type's name is the sender's choice.
    if resource.type_url.rsplit('/').next() != CONFIG_TYPE.rsplit('/').next() {
        return Err(fault(format!("its type is {}", quoted(&resource.type_url))));
    }
    Config::decode(&*resource.value).map_err(|error| fault(format!("it is malformed: {error}")))
}

fn rules(descriptors: Vec<Descriptor>) -> Vec<RuleSpec> {
    let rule = |descriptor: Descriptor| RuleSpec {
        key: text(descriptor.key),
        value: text(descriptor.value),
        limits: descriptor.rate_limit.map(limit).into_iter().collect(),
        rules: rules(descriptor.descriptors),
        extras: Some(Box::new(RuleExtras {
            shadow_mode: flag(descriptor.shadow_mode),
            quota_mode: flag(descriptor.quota_mode),
            detailed_metric: flag(descriptor.detailed_metric),
            metadata: descriptor.metadata.map(messages::metadata_of),
            ..RuleExtras::default()
        })),
        ..RuleSpec::default()
    };
    descriptors.into_iter().map(rule).collect()
}

fn limit(policy: Policy) -> LimitSpec {
    let unit = match Unit::try_from(policy.unit) {
        Ok(Unit::Unknown) => String::new(),
        Ok(unit) => unit.as_str_name().to_owned(),
        Err(_) => policy.unit.to_string(),
    };
    let replaced = |name| ReplacesSpec { name: text(name), ..ReplacesSpec::default() };
    LimitSpec {
        requests_per_unit: Some(u64::from(policy.requests_per_unit).into()),
        unit: text(unit),
        name: text(policy.name),
        lacks_timezone_field: true,
        extras: Some(Box::new(LimitExtras {
            unlimited: flag(policy.unlimited),
            replaces: policy.replaces.into_iter().map(|entry| replaced(entry.name)).collect(),
            ..LimitExtras::default()
        })),
        ..LimitSpec::default()
    }
}

fn text(value: String) -> Text {
    (!value.is_empty()).then(|| At::from(value))
}

fn flag(is_on: bool) -> Flag {
    is_on.then(Span::default)
}
