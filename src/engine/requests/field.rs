//! The fields of a request that templates and routes can name, and how each is read.

use std::{borrow::Cow, fmt};

use super::{
    sent::{HEADER_PREFIX, RESPONSE_PREFIX, SentRequest, key},
    spelling::{self, Target},
};

/// A field's place among those that a domain's `requests` use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FieldId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// As a rule file names it, with a header in lower case.
    name: String,
    /// The key of the entry that it is read from.
    key: String,
    reading: Reading,
    source: Source,
}

/// Where a field comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The request's line, headers or connection.
    Head,
    Body,
    Response,
}

/// How a field's value is got from its entry's.
#[derive(Clone, Debug, PartialEq)]
enum Reading {
    AsSent,
    Method,
    Host,
    Path,
    PathWithoutQuery,
    Parameter(String),
    WithoutPort,
    FirstAddress,
    Address { always_has_port: bool },
    BasicUser,
}

/// Why a name is not that of a field.
#[derive(Debug, PartialEq)]
pub enum FieldError {
    Unknown,
    BadHeader,
    BadName,
    OfResponse,
    UnknownOfResponse,
}

const STANDARD: [(&str, &str, Reading); 10] = [
    ("client_ip", key::REMOTE_ADDRESS, Reading::WithoutPort),
    ("method", key::METHOD, Reading::Method),
    ("host", key::HOST, Reading::Host),
    ("path", key::PATH, Reading::Path),
    ("path_without_query", key::PATH, Reading::PathWithoutQuery),
    ("user", key::AUTHORIZATION, Reading::BasicUser),
    ("user_agent", "header.user-agent", Reading::AsSent),
    ("referer", "header.referer", Reading::AsSent),
    ("forwarded_for", key::FORWARDED_FOR, Reading::AsSent),
    ("first_forwarded_ip", key::FORWARDED_FOR, Reading::FirstAddress),
];

/// No gateway sends these, but a replay finds them in a log.
const ONLY_IN_LOGS: [&str; 2] = ["status", "protocol"];

impl Field {
    fn new(name: &str, key: &str, reading: Reading) -> Self {
        let source = match key.split_once('.') {
            Some(("body", _)) => Source::Body,
            Some(("response", _)) => Source::Response,
            _ => Source::Head,
        };
        Self { name: name.into(), key: key.into(), reading, source }
    }

    /// As [`Self::named`], but it may be a field of the response.
    pub fn of_cost(name: &str) -> Result<Self, FieldError> {
        let Some(part) = name.strip_prefix(RESPONSE_PREFIX) else { return Self::named(name) };
        if name != key::STATUS && !part.starts_with(HEADER_PREFIX) && !part.starts_with("body.") {
            return Err(FieldError::UnknownOfResponse);
        }
        let name = [RESPONSE_PREFIX, Self::named(part)?.name()].concat();
        Ok(Self::new(&name, &name, Reading::AsSent))
    }

    pub fn named(name: &str) -> Result<Self, FieldError> {
        let new = Self::new;
        if let Some((_, key, reading)) = STANDARD.into_iter().find(|(known, ..)| *known == name) {
            return Ok(new(name, key, reading));
        }
        if ONLY_IN_LOGS.contains(&name) {
            return Ok(new(name, name, Reading::AsSent));
        }
        let (kind, part) = name.split_once('.').ok_or(FieldError::Unknown)?;
        // A comma would split the name in a gateway's list of fields.
        let is_name =
            !part.is_empty() && !part.contains(|it: char| it == ',' || it.is_whitespace() || it.is_control());
        match kind {
            "header" | "address" if !is_header_name(part) => Err(FieldError::BadHeader),
            "header" if part.eq_ignore_ascii_case("host") => Self::named("host"),
            "header" | "address" => {
                let header = part.to_ascii_lowercase();
                let always_has_port = header == "cloudfront-viewer-address";
                let reading =
                    if kind == "header" { Reading::AsSent } else { Reading::Address { always_has_port } };
                Ok(new(&name.to_ascii_lowercase(), &[HEADER_PREFIX, &header].concat(), reading))
            }
            "query" | "jwt" | "body" if !is_name => Err(FieldError::BadName),
            "query" => Ok(new(name, key::PATH, Reading::Parameter(part.to_owned()))),
            "jwt" | "body" => Ok(new(name, name, Reading::AsSent)),
            "response" => Err(FieldError::OfResponse),
            _ => Err(FieldError::Unknown),
        }
    }

    /// Those that have no part of the user's own in their name.
    pub fn standard_names() -> [&'static str; STANDARD.len()] {
        STANDARD.map(|(name, ..)| name)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key of the entry in which a gateway sends it.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Whether its value is one client's address.
    pub fn is_address(&self) -> bool {
        matches!(self.reading, Reading::WithoutPort | Reading::FirstAddress | Reading::Address { .. })
    }

    pub fn source(&self) -> Source {
        self.source
    }

    pub fn is_only_in_logs(&self) -> bool {
        ONLY_IN_LOGS.contains(&&*self.name)
    }

    /// Whether it is the path, with its query or without.
    pub fn is_path(&self) -> bool {
        matches!(self.reading, Reading::Path | Reading::PathWithoutQuery)
    }

    /// A value or a pattern from the rules, in the spelling that this field's values have.
    pub fn spell<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        match self.reading {
            Reading::Method => spelling::method(text),
            Reading::Host => spelling::host(text),
            Reading::Path if text.starts_with(b"/") => Target::read(text).path_and_query(),
            Reading::PathWithoutQuery if text.starts_with(b"/") => Target::read(text).path,
            _ => text.into(),
        }
    }

    /// Its value in a request. One that is empty is absent.
    pub(super) fn read<'a>(&self, request: &SentRequest<'a>) -> Option<Cow<'a, [u8]>> {
        let sent = || request.get(&self.key);
        let value = match &self.reading {
            Reading::AsSent => sent()?.into(),
            Reading::Method => spelling::method(sent()?),
            Reading::Host => spelling::host(sent()?),
            Reading::Path => request.target()?.path_and_query(),
            Reading::PathWithoutQuery => request.target()?.path.clone(),
            Reading::Parameter(name) => request.target()?.parameter(name)?,
            Reading::WithoutPort => spelling::without_port(sent()?).into(),
            Reading::FirstAddress => spelling::forwarded_addresses(sent()?).next()?.into(),
            Reading::Address { always_has_port } => {
                spelling::address_in(sent()?, *always_has_port)?.to_string().into_bytes().into()
            }
            Reading::BasicUser => spelling::basic_user(sent()?)?.into(),
        };
        Some(value).filter(|value: &Cow<'_, [u8]>| !value.is_empty())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn is_header_name(name: &str) -> bool {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !name.is_empty() && name.bytes().all(is_token)
}
