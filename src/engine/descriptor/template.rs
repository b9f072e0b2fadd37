//! A descriptor with fields in it, which `forward_auth` fills from a request and a replay from a log's line.

use std::{fmt, str::FromStr};

use bytes::Bytes;

use super::notation;

const EXAMPLE: &str = "such as 'ip={client_ip}' or 'tier=free,path={path}'";

/// A descriptor in the usual [`notation`], whose values may hold `{field}`s. A plain brace is `\{` or `\}`.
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
        let entries = notation::split_entries(text).map(read_entry).collect::<Result<_, _>>()?;
        Ok(Self { text: text.to_owned(), entries })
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

fn read_entry((key, value): (&str, Option<&str>)) -> Result<(Bytes, Vec<Piece<String>>), String> {
    let value = read_pieces(value.unwrap_or_default())?;
    match &read_pieces(key)?[..] {
        [Piece::Text(key)] if !value.is_empty() => Ok((key.clone(), value)),
        _ => Err(format!(
            r"expected KEY=VALUE entries with commas between them, {EXAMPLE}; write a comma in a value as \,"
        )),
    }
}

/// Splits a key or a value into its texts and the names of its fields.
fn read_pieces(text: &str) -> Result<Vec<Piece<String>>, String> {
    let mut pieces = Vec::new();
    let mut rest = text.trim();
    loop {
        let (text, from_brace) = notation::read_text_until(rest, &['{', '}']).map_err(|it| it.to_string())?;
        if !text.is_empty() {
            pieces.push(Piece::Text(text));
        }
        if from_brace.is_empty() {
            return Ok(pieces);
        }
        let field = from_brace.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let Some((name, after)) = field.filter(|(name, _)| !name.trim().is_empty() && !name.contains('{'))
        else {
            return Err(format!("expected a field's name between each {{ and }}, {EXAMPLE}"));
        };
        pieces.push(Piece::Field(name.trim().to_owned()));
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_without_fields_means_what_the_same_descriptor_means() {
        for text in [r"agent=KHTML\, like Gecko", r" a\=b = c=d , e=CORP\\ann", r"a=\u{202e}\xff\{b\}\x20"] {
            let entries = notation::read(text).unwrap().entries;
            let expected: Vec<_> =
                entries.into_iter().map(|it| (it.key, vec![Piece::Text(it.value)])).collect();
            assert_eq!(text.parse::<Template>().unwrap().entries, expected, "{text}");
        }
    }

    #[test]
    fn escapes_may_stand_between_fields() {
        let template: Template = r"route={method}\, { path }".parse().unwrap();
        let pieces = [Piece::Field("method".into()), Piece::Text(", ".into()), Piece::Field("path".into())];
        assert_eq!(template.entries, [("route".into(), pieces.to_vec())]);
    }

    #[test]
    fn mistakes_get_a_remedy() {
        for (text, remedy) in [
            ("agent=KHTML, like Gecko", r"as \,"),
            ("{path}=a", "KEY=VALUE"),
            ("a=", "KEY=VALUE"),
            (r"user=CORP\ann", r"as \\"),
            (r"user=CORP\{user}", "between each { and }"),
            ("a={path", "between each { and }"),
        ] {
            assert!(text.parse::<Template>().unwrap_err().contains(remedy), "{text}");
        }
    }
}
