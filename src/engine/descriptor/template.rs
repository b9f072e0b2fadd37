//! A descriptor with fields in it, which `forward_auth` fills from a request and a replay from a log's line.

use std::{fmt, str::FromStr};

use bytes::Bytes;

const EXAMPLE: &str = "such as 'ip={client_ip}' or 'tier=free,path={path}'";

/// `key=value,key=value`, where a value is text and `{field}`s.
#[derive(Clone, Debug)]
pub struct Template {
    text: String,
    entries: TemplateEntries<String>,
}

/// Keys and their values, in which a field is an `F`.
pub type TemplateEntries<F> = Vec<(Bytes, Vec<Piece<F>>)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece<F> {
    Text(Bytes),
    Field(F),
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| match entry.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            Some((key, value)) if !key.is_empty() && !value.is_empty() && !key.contains(['{', '}']) => {
                Ok((Bytes::from(key.to_owned()), pieces(value)?))
            }
            _ => Err(format!("expected KEY=VALUE entries with commas between them, {EXAMPLE}")),
        };
        Ok(Self { text: text.to_owned(), entries: text.split(',').map(entry).collect::<Result<_, _>>()? })
    }
}

impl Template {
    /// Replaces each field's name by what `look_up` makes of it.
    pub fn resolve<F, E>(
        &self,
        mut look_up: impl FnMut(&str) -> Result<F, E>,
    ) -> Result<TemplateEntries<F>, E> {
        let mut piece = |piece: &Piece<String>| match piece {
            Piece::Text(text) => Ok(Piece::Text(text.clone())),
            Piece::Field(name) => look_up(name).map(Piece::Field),
        };
        let entry = |(key, value): &(Bytes, Vec<_>)| {
            Ok((key.clone(), value.iter().map(&mut piece).collect::<Result<_, _>>()?))
        };
        self.entries.iter().map(entry).collect()
    }

    /// The values that have no field in them.
    pub fn constants(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter_map(|(_, value)| match &value[..] {
            [Piece::Text(text)] => str::from_utf8(text).ok(),
            _ => None,
        })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn pieces(mut value: &str) -> Result<Vec<Piece<String>>, String> {
    let mut pieces = Vec::new();
    while !value.is_empty() {
        let (text, rest) = value.split_at(value.find(['{', '}']).unwrap_or(value.len()));
        if !text.is_empty() {
            pieces.push(Piece::Text(text.to_owned().into()));
            value = rest;
            continue;
        }
        let field = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let Some((name, rest)) = field.filter(|(name, _)| !name.trim().is_empty() && !name.contains('{'))
        else {
            return Err(format!("expected a field's name between each {{ and }}, {EXAMPLE}"));
        };
        pieces.push(Piece::Field(name.trim().to_owned()));
        value = rest;
    }
    Ok(pieces)
}
