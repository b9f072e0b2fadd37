//! `ratelimitd check --gateway`: whether what Envoy is set up to send fits the rules.
//!
//! `layout` finds the filters and routes, `calls` works out what each sends, and `findings` compares that with the rules.

mod actions;
mod calls;
mod findings;
mod layout;
mod node;

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fs::File,
    io::{Read, stdin},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, ensure};
use regex::bytes::{Captures, Regex};

use self::{
    calls::GatewayCall,
    findings::{DomainCheck, add},
    layout::Layout,
    node::Node,
};
use super::domain_advice;
use crate::engine::{
    decision::Block,
    rules::{Report, Rule, RuleSet, YamlFile, quoted},
};

const MAX_FILE_BYTES: u64 = 256 << 20;

pub struct GatewayReport {
    pub problems: Report,
    /// A line for each domain that the gateway uses.
    pub summary: Vec<String>,
}

/// Reads the files as one gateway's configuration.
pub fn check(paths: &[PathBuf], rules: &RuleSet) -> anyhow::Result<GatewayReport> {
    let mut contents = Vec::new();
    for path in paths {
        let bytes = read(path).with_context(|| format!("cannot read {}", path.display()))?;
        contents.push((path.display().to_string(), bytes));
    }
    check_contents(&contents, rules)
}

/// The same for files that have been read, each with its name.
pub fn check_contents(contents: &[(String, Vec<u8>)], rules: &RuleSet) -> anyhow::Result<GatewayReport> {
    let mut files = Vec::new();
    for (name, bytes) in contents {
        files.extend(YamlFile::read(name, &join_surrogates(bytes))?);
    }
    let mut layout = Layout::default();
    for file in &files {
        for document in &file.documents {
            layout.add(Node::new(&file.source, document));
        }
    }
    let mut problems = Report::default();
    let calls = calls::calls(&layout, &mut problems.warnings);
    let names: Vec<_> = contents.iter().map(|(name, _)| name.as_str()).collect();
    ensure!(
        !calls.is_empty(),
        "found no filter of the type envoy.extensions.filters.http.ratelimit.v3.RateLimit in {}; --gateway takes \
         Envoy's configuration, its config dump or an EnvoyFilter, and can be given once for each file",
        names.join(", ")
    );
    let summary = compare(&calls, rules, &mut problems);
    Ok(GatewayReport { problems, summary })
}

fn compare<'a>(calls: &[GatewayCall<'a>], rules: &'a RuleSet, problems: &mut Report) -> Vec<String> {
    let sends_nothing = calls.iter().all(|call| call.descriptors.is_empty());
    let mut by_domain = BTreeMap::<_, Vec<_>>::new();
    for call in calls {
        let Some(domain) = rules.domain(call.domain().as_bytes()) else {
            let cause =
                format!("the domain {} is unknown, so nothing in it is limited", quoted(call.domain()));
            let node = call.domain_owner.field("domain").unwrap_or(call.domain_owner);
            add(&mut problems.errors, node, cause, domain_advice(call.domain(), rules));
            continue;
        };
        if call.descriptors.is_empty() {
            let cause = "no route sends a descriptor through this filter, so it limits nothing";
            let remedy =
                "give it `rate_limits`; if its routes are in another file, name that with --gateway too";
            add(
                if sends_nothing { &mut problems.errors } else { &mut problems.warnings },
                call.filter,
                cause,
                remedy,
            );
        } else {
            by_domain.entry(domain.name()).or_default().push(call);
        }
        if call.descriptors.iter().any(|descriptor| descriptor.field_list().is_some()) {
            for (handed_to, _) in Block::Requests.reachable_from(rules, domain).into_iter().skip(1) {
                by_domain.entry(handed_to.name()).or_default().push(call);
            }
        }
    }
    let mut rules_by_domain = BTreeMap::<&str, Vec<&Rule>>::new();
    for rule in rules.rules() {
        rules_by_domain.entry(&rule.domain).or_default().push(rule);
    }
    let mut summary = Vec::new();
    for (name, calls) in by_domain {
        let domain = rules.domain(name.as_bytes()).expect("unknown domains were left out");
        let mut check = DomainCheck::new(domain, problems);
        for call in calls {
            check.check_call(call);
        }
        let (reached, all) = check.finish(rules_by_domain.get(name).map_or(&[], Vec::as_slice));
        summary.push(format!("the gateway reaches {reached} of {all} limiting rules of {}", quoted(name)));
    }
    summary
}

/// The file as UTF-8, where `-` is the standard input. Windows PowerShell saves a command's output as UTF-16.
fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let input: Box<dyn Read> = if path == "-" { Box::new(stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "a gateway's file is limited to {} MiB",
        MAX_FILE_BYTES >> 20
    );
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return Ok(bytes),
    };
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    Ok(String::from_utf16(&units)?.into_bytes())
}

/// JSON may write a character such as an emoji as two escapes, which YAML refuses.
fn join_surrogates(bytes: &[u8]) -> Cow<'_, [u8]> {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}").expect("a valid pattern")
    });
    PAIR.replace_all(bytes, |pair: &Captures<'_>| {
        serde_json::from_slice::<String>(&[b"\"", &pair[0], b"\""].concat()).unwrap_or_default()
    })
}
