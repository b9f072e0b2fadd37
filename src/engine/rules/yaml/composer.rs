//! Builds the node tree from the parser's events, with aliases and `<<` resolved.

use std::{
    collections::HashMap,
    io::BufReader,
    panic::{AssertUnwindSafe, catch_unwind},
};

use libyaml_safer::{Event, EventData, Mark, Parser, ScalarStyle};

use super::{
    map,
    node::{Value, YamlNode},
    recent_texts::RecentTexts,
    syntax,
    syntax::span,
};
use crate::engine::rules::problem::{Fault, Source, Span, quoted};

const MAX_DEPTH: usize = 100;
const MAX_VALUES: usize = 8_000_000;
const MAX_ALIASED_VALUES: usize = 2_000_000;
const MAX_ALIASED_BYTES: usize = 64 << 20;
const MAX_MERGED_FIELDS: usize = 2_000_000;

/// About what a value takes at the peak of a load, with the spec and the rule that are made of it.
const BYTES_PER_VALUE: usize = 224;

/// How much YAML has been read, over the files that share the bounds.
#[derive(Default)]
pub struct ReadTotals {
    values: usize,
    aliased: Size,
    merged_fields: usize,
    /// The bytes that loading them may take.
    memory: Option<usize>,
}

impl ReadTotals {
    pub fn within(memory: Option<usize>) -> Self {
        Self { memory, ..Self::default() }
    }

    fn check_memory(&self, span: Span) -> Result<(), Fault> {
        match self.memory.map(|bytes| bytes / BYTES_PER_VALUE) {
            Some(most) if self.values + self.aliased.values > most => {
                let cause =
                    format!("--max-memory leaves room to load {most} YAML values of one file or folder");
                Err(span.fault(cause, "use patterns for fewer rules, or raise --max-memory"))
            }
            _ => Ok(()),
        }
    }
}

/// What a node amounts to with its aliases written out.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

impl Size {
    fn include(&mut self, child: Self) {
        self.values += child.values;
        self.bytes += child.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}

/// The root of each document.
pub fn parse(
    source: &Source,
    totals: &mut ReadTotals,
    warnings: &mut Vec<Fault>,
) -> Result<Vec<YamlNode>, Fault> {
    if let Some(masked) = syntax::mask_tags_before_commas(&source.text) {
        compose(source, &masked, &mut ReadTotals::default(), &mut Vec::new())?;
    }
    compose(source, &source.text, totals, warnings)
}

/// Reads `text`, which has the same lines and offsets as the source.
fn compose(
    source: &Source,
    text: &str,
    totals: &mut ReadTotals,
    warnings: &mut Vec<Fault>,
) -> Result<Vec<YamlNode>, Fault> {
    let mut parser = Parser::new();
    // The parser widens whatever it is handed to four bytes a character.
    parser.set_input(BufReader::new(text.as_bytes()));
    let mut composer = Composer {
        source,
        parser,
        totals,
        warnings,
        anchors: HashMap::new(),
        texts: RecentTexts::default(),
        children: Vec::new(),
        last: Mark::default(),
    };
    let mut documents = Vec::new();
    loop {
        let event = composer.next()?;
        match event.data {
            EventData::StreamEnd => return Ok(documents),
            EventData::StreamStart { .. } | EventData::DocumentEnd { .. } => {}
            EventData::DocumentStart { .. } => composer.anchors.clear(),
            _ => documents.push(composer.node(event, 0)?.0),
        }
    }
}

struct Composer<'a> {
    source: &'a Source,
    parser: Parser<BufReader<&'a [u8]>>,
    totals: &'a mut ReadTotals,
    warnings: &'a mut Vec<Fault>,
    anchors: HashMap<String, (YamlNode, Size)>,
    texts: RecentTexts,
    /// Those of all the lists and maps that are open.
    children: Vec<YamlNode>,
    /// Where the last event ended.
    last: Mark,
}

impl Composer<'_> {
    fn next(&mut self) -> Result<Event, Fault> {
        // No input that reaches the parser is known to make it panic, but a reload must survive any file.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.parser.parse())).map_err(|_| {
            span(self.last, self.last).fault("invalid YAML after this point", "check the brackets and quotes")
        })?;
        let event = outcome.map_err(|error| syntax::fault(self.source, &error, self.last))?;
        self.last = event.end_mark;
        Ok(event)
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<(YamlNode, Size), Fault> {
        let span = span(event.start_mark, event.end_mark);
        check_depth(depth, span)?;
        self.totals.values += 1;
        if self.totals.values > MAX_VALUES {
            let cause = format!("a rule file or folder is limited to {MAX_VALUES} YAML values");
            return Err(span.fault(cause, "use patterns for fewer rules"));
        }
        self.totals.check_memory(span)?;
        let mut size = Size { values: 1, ..Size::default() };
        let (anchor, value) = match event.data {
            EventData::Alias { anchor } => return self.alias(&anchor, span, depth),
            EventData::Scalar { tag: Some(tag), .. } if tag.ends_with(":binary") => {
                return Err(span.fault("`!!binary` is not supported", "write the text itself"));
            }
            EventData::Scalar { anchor, tag, value, style, .. } => {
                size.bytes = value.len();
                (anchor, self.scalar(&value, style, tag.as_deref()))
            }
            EventData::SequenceStart { anchor, .. } => {
                let first = self.read_children(depth, &mut size)?;
                (anchor, Value::List(self.children.drain(first..).collect()))
            }
            EventData::MappingStart { anchor, .. } => (anchor, self.map(span, depth, &mut size)?),
            _ => (None, Value::Null),
        };
        let node = YamlNode { span, value };
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok((node, size))
    }

    /// Maps that are merged into each other in place multiply their fields without any alias.
    fn map(&mut self, span: Span, depth: usize, size: &mut Size) -> Result<Value, Fault> {
        let first = self.read_children(depth, size)?;
        let children = &self.children[first..];
        let map = map::compose(children, self.warnings)?;
        if let Value::Map(pairs) = &map {
            self.totals.merged_fields += pairs.len().saturating_sub(children.len() / 2);
        }
        self.children.truncate(first);
        if self.totals.merged_fields > MAX_MERGED_FIELDS {
            let cause = format!("`<<` is limited to adding {MAX_MERGED_FIELDS} fields in all");
            return Err(span.fault(cause, "merge less"));
        }
        Ok(map)
    }

    /// Adds them to `children`, and returns the place of the first.
    fn read_children(&mut self, depth: usize, size: &mut Size) -> Result<usize, Fault> {
        let first = self.children.len();
        loop {
            let event = self.next()?;
            if matches!(event.data, EventData::SequenceEnd | EventData::MappingEnd) {
                return Ok(first);
            }
            let (child, child_size) = self.node(event, depth + 1)?;
            size.include(child_size);
            self.children.push(child);
        }
    }

    fn alias(&mut self, name: &str, span: Span, depth: usize) -> Result<(YamlNode, Size), Fault> {
        let Some((node, size)) = self.anchors.get(name).cloned() else {
            let cause = format!("no anchor {} is complete before this alias", quoted(name));
            return Err(
                span.fault(cause, "define it earlier in the same document; if this is a pattern, quote it")
            );
        };
        check_depth(depth + size.depth, span)?;
        let aliased = &mut self.totals.aliased;
        aliased.include(size);
        if aliased.values > MAX_ALIASED_VALUES || aliased.bytes > MAX_ALIASED_BYTES {
            let mebibytes = MAX_ALIASED_BYTES >> 20;
            let cause =
                format!("aliases are limited to adding {MAX_ALIASED_VALUES} values and {mebibytes} MiB");
            return Err(span.fault(cause, "repeat less through aliases, or use patterns for fewer rules"));
        }
        self.totals.check_memory(span)?;
        Ok((YamlNode { span, ..node }, size))
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, tag: Option<&str>) -> Value {
        let plain = match tag.and_then(|tag| tag.strip_prefix("tag:yaml.org,2002:")) {
            Some(kind) => kind != "str",
            None => style == ScalarStyle::Plain,
        };
        match text {
            "" | "~" | "null" | "Null" | "NULL" if plain => Value::Null,
            _ => Value::Scalar { text: self.texts.share(text), plain },
        }
    }
}

fn check_depth(depth: usize, span: Span) -> Result<(), Fault> {
    if depth > MAX_DEPTH {
        return Err(
            span.fault(format!("YAML is limited to {MAX_DEPTH} levels of nesting"), "nest less deeply")
        );
    }
    Ok(())
}
