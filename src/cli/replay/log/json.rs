//! JSON lines. A field inside an object goes by a dotted name, such as `request.host`.

use std::{collections::BTreeSet, fmt, io::Write};

use foldhash::HashMap;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::row::{COLUMNS, Column, LogRow, present};

/// Where log drivers and shippers put the line, and where servers put what they say about themselves.
pub const MESSAGE_NAMES: &str = "log message msg line textPayload short_message _raw";

/// Where a line has several of a column's names, the first in this list counts. After the common names
/// come those of Caddy, Traefik, Cloud Logging and the Elastic Common Schema.
const USUAL_NAMES: [(Column, &str); 25] = [
    (
        Column::Time,
        "start_time StartUTC StartLocal event.start msec time timestamp @timestamp time_iso8601 time_local ts datetime date \
         __realtime_timestamp",
    ),
    (
        Column::Peer,
        "client_ip downstream_remote_address downstream_remote_address_without_port remote_addr \
         remote_address remote_ip client_addr client_address clientip ip client remote \
         request.client_ip request.remote_ip request.remote_addr ClientHost ClientAddr httpRequest.remoteIp \
         client.ip source.ip",
    ),
    (
        Column::ForwardedFor,
        "forwarded_for x_forwarded_for http_x_forwarded_for xff \
         request.headers.x_forwarded_for request_x_forwarded_for",
    ),
    (Column::RequestLine, "request request_line"),
    (
        Column::Method,
        "method request_method http_method :method \
         request.method RequestMethod httpRequest.requestMethod http.request.method",
    ),
    (
        Column::Path,
        "path x_envoy_origin_path request_uri request_path :path uri url \
         request.uri RequestPath httpRequest.requestUrl url.original",
    ),
    (Column::Protocol, "protocol server_protocol request.proto RequestProtocol httpRequest.protocol"),
    (
        Column::Status,
        "response_code status status_code DownstreamStatus httpRequest.status http.response.status_code code",
    ),
    (
        Column::UserAgent,
        "user_agent http_user_agent useragent agent \
         request.headers.user_agent request_user_agent httpRequest.userAgent user_agent.original",
    ),
    // A shipper adds its own machine as `host`.
    (
        Column::Host,
        "authority :authority request.host RequestHost host http_host vhost server_name url.domain",
    ),
    (
        Column::Referer,
        "referer http_referer referrer http_referrer \
         request.headers.referer request_referer httpRequest.referer http.request.referrer",
    ),
    (Column::User, "user remote_user user_id ClientUsername user.name"),
    (Column::Duration, "duration"),
    (Column::DurationSeconds, "duration_seconds httpRequest.latency"),
    (Column::DurationMillis, "duration_ms"),
    (Column::DurationMicros, "duration_us"),
    (Column::DurationNanos, "duration_ns event.duration"),
    (Column::RequestTime, "request_time"),
    (Column::StartMark, "start_time StartUTC StartLocal event.start"),
    (Column::CaddyMark, "request.remote_ip request.remote_addr request.proto"),
    (Column::TraefikMark, "StartUTC StartLocal DownstreamStatus"),
    (Column::Message, MESSAGE_NAMES),
    (Column::Stream, "stream"),
    (Column::Logger, "logger"),
    (Column::ResponseCode, "response_code"),
];

const MAX_NAMES_NOTED: usize = 100;

pub struct JsonReader {
    /// From a name to the cells that it fills, and its rank among each cell's names.
    cells_of: HashMap<Vec<u8>, Vec<(usize, usize)>>,
    /// The rank of what each cell holds now.
    ranks: Vec<usize>,
    /// Whether any line has had a name of each cell, even with no value.
    met: Vec<bool>,
    /// The name of the value that is being read.
    name: Vec<u8>,
    /// The names on the first line, for a message.
    pub first_names: BTreeSet<Vec<u8>>,
    pub is_first_line: bool,
    /// Whether anything has been read as JSON since this was last cleared.
    pub was_used: bool,
    /// Whether the last object had another in it, or text with a quote.
    pub may_be_wrapper: bool,
}

impl JsonReader {
    pub fn new(own_names: &[String], chosen: [(Column, Option<&str>); 2]) -> Self {
        let usual = USUAL_NAMES.iter().map(|(column, names)| (*column as usize, names.split(' ').collect()));
        let chosen = chosen.map(|(column, name)| (column as usize, Vec::from_iter(name)));
        let spellings: Vec<_> = own_names.iter().map(|name| spellings_of(name)).collect();
        let own = (COLUMNS..).zip(spellings.iter().map(|names| names.iter().map(String::as_str).collect()));
        let mut cells_of: HashMap<_, Vec<_>> = HashMap::default();
        for (cell, names) in usual.chain(chosen).chain(own) {
            for (rank, name) in names.into_iter().enumerate() {
                cells_of.entry(folded(name).collect()).or_default().push((cell, rank));
            }
        }
        let cells = COLUMNS + own_names.len();
        Self {
            cells_of,
            ranks: vec![0; cells],
            met: vec![false; cells],
            name: Vec::new(),
            first_names: BTreeSet::new(),
            is_first_line: true,
            was_used: false,
            may_be_wrapper: false,
        }
    }

    pub fn read(&mut self, text: &str, row: &mut LogRow) -> Option<()> {
        self.ranks.fill(usize::MAX);
        self.name.clear();
        self.may_be_wrapper = false;
        let mut input = serde_json::Deserializer::from_str(text);
        ValueVisitor { reader: self, row }.deserialize(&mut input).and_then(|()| input.end()).ok()?;
        self.was_used = true;
        Some(())
    }

    pub fn has_met(&self, cell: usize) -> bool {
        self.met[cell]
    }
}

/// Caddy, nginx, Traefik and Envoy each have their way to name a header. A body's value may stand by itself.
fn spellings_of(name: &str) -> Vec<String> {
    const SPELLINGS: [(&str, &[&str]); 4] = [
        ("header.", &["request.headers.", "http_", "request_", ""]),
        (
            "response.header.",
            &["response.headers.", "resp_headers.", "upstream_http_", "sent_http_", "downstream_", ""],
        ),
        ("body.", &[""]),
        ("response.body.", &[""]),
    ];
    let others = SPELLINGS.into_iter().filter_map(|(kind, starts)| Some((name.strip_prefix(kind)?, starts)));
    let others = others.flat_map(|(rest, starts)| starts.iter().map(move |start| format!("{start}{rest}")));
    [name.to_owned()].into_iter().chain(others).collect()
}

/// `User-Agent` and `user_agent` are one name.
fn folded(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().map(|byte| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() })
}

struct ValueVisitor<'a> {
    reader: &'a mut JsonReader,
    row: &'a mut LogRow,
}

impl ValueVisitor<'_> {
    fn reborrow(&mut self) -> ValueVisitor<'_> {
        ValueVisitor { reader: self.reader, row: self.row }
    }

    fn keep_shown<E>(self, value: impl fmt::Display) -> Result<(), E> {
        self.keep(|bytes| write!(bytes, "{value}").expect("memory takes any write"), true)
    }

    fn keep<E>(self, write: impl Fn(&mut Vec<u8>), is_present: bool) -> Result<(), E> {
        let JsonReader { cells_of, ranks, met, name, first_names, is_first_line, .. } = self.reader;
        if *is_first_line && first_names.len() < MAX_NAMES_NOTED {
            first_names.insert(name.clone());
        }
        for &(cell, rank) in cells_of.get(name).into_iter().flatten() {
            met[cell] = true;
            if is_present && rank < ranks[cell] {
                ranks[cell] = rank;
                self.row.write(cell, &write);
            } else if !self.row.has_cell(cell) {
                self.row.write(cell, |_| {});
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ValueVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.reader.may_be_wrapper |= text.contains('"');
        self.keep(|bytes| bytes.extend_from_slice(text.as_bytes()), present(text.as_bytes()).is_some())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.keep_shown(number)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.keep_shown(number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        self.keep_shown(number)
    }

    fn visit_bool<E: Error>(self, truth: bool) -> Result<(), E> {
        self.keep_shown(truth)
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.keep(|_| {}, false)
    }

    /// A list stands for its first item, as where a header is logged as the list of its values.
    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if items.next_element_seed(self)?.is_some() {
            while items.next_element::<IgnoredAny>()?.is_some() {}
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        if !self.reader.name.is_empty() {
            self.reader.may_be_wrapper = true;
            self.reader.name.push(b'.');
        }
        let stem = self.reader.name.len();
        while fields.next_key_seed(KeyVisitor(&mut self.reader.name))?.is_some() {
            fields.next_value_seed(self.reborrow())?;
            self.reader.name.truncate(stem);
        }
        Ok(())
    }
}

/// Appends a key to the names of the objects around it.
struct KeyVisitor<'a>(&'a mut Vec<u8>);

impl<'de> DeserializeSeed<'de> for KeyVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_str(self)
    }
}

impl Visitor<'_> for KeyVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<(), E> {
        self.0.extend(folded(key));
        Ok(())
    }
}
