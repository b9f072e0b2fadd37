//! Which values a rule stands for.

use std::borrow::Cow;

use ipnet::IpNet;

use super::{
    address,
    problem::{Fault, quoted},
    regexes::{Regex, Regexes},
    spec::{At, RuleSpec, span_of},
};
use crate::engine::wildcard;

#[derive(Debug)]
pub enum Matcher {
    Any,
    Exact(Box<str>),
    /// `*` stands for any run of bytes.
    Pattern(Box<str>),
    Regex(Regex),
    Cidr(Box<NetworkList>),
}

#[derive(Debug)]
pub struct NetworkList {
    /// The networks, sorted and joined by commas.
    text: String,
    pub(super) networks: Vec<IpNet>,
}

impl Matcher {
    /// The value, pattern, regex or networks; empty for any value.
    pub fn text(&self) -> &str {
        match self {
            Self::Any => "",
            Self::Exact(text) | Self::Pattern(text) => text,
            Self::Regex(regex) => regex.text(),
            Self::Cidr(list) => &list.text,
        }
    }

    pub(super) fn new(spec: &RuleSpec, regexes: &mut Regexes) -> Result<Self, Fault> {
        let cidr = spec.cidr.first().map(|network| network.span);
        if let Some(second) = [span_of(&spec.value), span_of(&spec.regex), cidr].iter().flatten().nth(1) {
            let cause = "a descriptor takes only one of `value`, `regex` and `cidr`";
            return Err(second.fault(cause, "remove one, or give it a descriptor of its own"));
        }
        Ok(match (&spec.value, &spec.regex) {
            (Some(text), _) if text.contains('*') => Self::Pattern(text.as_str().into()),
            (Some(text), _) => Self::Exact(text.as_str().into()),
            (_, Some(text)) => Self::Regex(regexes.compile(text)?),
            _ if cidr.is_some() => Self::from_networks(&spec.cidr)?,
            _ => Self::Any,
        })
    }

    fn from_networks(texts: &[At<String>]) -> Result<Self, Fault> {
        let parse = |text: &At<String>| {
            address::parse_network(text.trim()).map(|network| network.trunc()).ok_or_else(|| {
                let remedy = "write it as 10.0.0.0/8 or 2001:db8::/32, and several as a list";
                text.span.fault(format!("{} is not a network", quoted(text)), remedy)
            })
        };
        let mut networks = texts.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        networks.sort_unstable();
        networks.dedup();
        let text = networks.iter().map(IpNet::to_string).collect::<Vec<_>>().join(",");
        Ok(Self::Cidr(NetworkList { text, networks }.into()))
    }

    /// Whether this is a pattern or regex that covers `value`. The tree indexes the other kinds.
    pub(super) fn covers(&self, value: &[u8]) -> bool {
        match self {
            Self::Pattern(pattern) => wildcard::covers(pattern.as_bytes(), value),
            Self::Regex(regex) => regex.covers(value),
            _ => false,
        }
    }

    /// One step of a rule's path. No two siblings have the same one.
    pub(super) fn step(&self, key: &str) -> String {
        let key = quote_if_it_has(key, &[',', '"', '=', '~', '@']);
        let text = || quote_if_it_has(self.text(), &[',', '"']);
        match self {
            Self::Any => key.into_owned(),
            Self::Exact(_) | Self::Pattern(_) => format!("{key}={}", text()),
            Self::Regex(_) => format!("{key}~{}", text()),
            Self::Cidr(list) => match list.networks.as_slice() {
                [first, _, ..] => format!("{key}@{first}..."),
                _ => format!("{key}@{}", text()),
            },
        }
    }
}

fn quote_if_it_has<'a>(text: &'a str, marks: &[char]) -> Cow<'a, str> {
    if text.contains(marks) || text.contains(char::is_control) {
        format!("{text:?}").into()
    } else {
        text.into()
    }
}
