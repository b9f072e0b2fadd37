//! Every field of a test of the rules. The reader and the JSON Schema both follow these tables.

use super::fields::{FieldSlot, Shape, field};
use crate::engine::{
    algorithm::MAX_HITS,
    rules::{
        TestVerdict,
        spec::{At, Number, Text, TextMap},
    },
};

pub const MAX_REPEAT: u64 = 1_000_000;

#[derive(Default)]
pub struct TestSpec {
    pub name: Text,
}

#[derive(Default)]
pub struct CallSpec {
    pub descriptors: Vec<At<String>>,
    pub request: Text,
    pub headers: TextMap,
    pub fields: TextMap,
    pub response: TextMap,
    pub settle: Number,
    pub hits: Number,
    pub at: Text,
    pub after: Text,
    pub repeat: Number,
    pub every: Text,
    pub expect: Text,
    pub rule: Text,
    pub remaining: Number,
    pub delay: Text,
}

pub static TEST: Shape<TestSpec> = Shape {
    name: "a test",
    example: "name: a user gets 10 at once",
    required: &["name", "calls"],
    fields: &[
        field("name", FieldSlot::Text(|s| &mut s.name), "What the test shows."),
        field(
            "overrides",
            FieldSlot::Ignored,
            "A list of overrides for this test, such as {match: org=acme, plan: pro}.",
        ),
        field("calls", FieldSlot::Ignored, "The calls, in order. The counters start empty."),
    ],
};

pub static CALL: Shape<CallSpec> = Shape {
    name: "a call",
    example: "{descriptors: user=ada, expect: ok}",
    required: &["expect"],
    fields: &[
        field(
            "descriptors",
            FieldSlot::Texts(|s| &mut s.descriptors),
            "key=value,key=value, or a list of those.",
        ),
        field(
            "request",
            FieldSlot::Text(|s| &mut s.request),
            "Instead of descriptors: POST /login, or with a whole URL.",
        ),
        field("headers", FieldSlot::TextMap(|s| &mut s.headers), "The request's headers."),
        field(
            "fields",
            FieldSlot::TextMap(|s| &mut s.fields),
            "The request's other fields, such as client_ip, user or jwt.sub.",
        ),
        field(
            "response",
            FieldSlot::TextMap(|s| &mut s.response),
            "Ends the request at once, with this status, header.NAME and body.PATH.",
        ),
        field(
            "settle",
            FieldSlot::Number(|s| &mut s.settle, (0, MAX_HITS)),
            "Settles each descriptor at once, at this cost.",
        ),
        field(
            "hits",
            FieldSlot::Number(|s| &mut s.hits, (0, MAX_HITS)),
            "The cost. 0 is a peek. Default: 1.",
        ),
        field("at", FieldSlot::Text(|s| &mut s.at), "The call's time: 2026-01-01T12:00:00Z."),
        field("after", FieldSlot::Text(|s| &mut s.after), "The time since the call before: 250ms, 1h."),
        field(
            "repeat",
            FieldSlot::Number(|s| &mut s.repeat, (1, MAX_REPEAT)),
            "Make the call this many times.",
        ),
        field("every", FieldSlot::Text(|s| &mut s.every), "The time between repeats. Default: 0."),
        field(
            "expect",
            FieldSlot::Word(|s| &mut s.expect, || TestVerdict::ALL.map(TestVerdict::name).into()),
            "The verdict of every repeat.",
        ),
        field("rule", FieldSlot::Text(|s| &mut s.rule), "A rule that the call must reach: tier=free,user."),
        field(
            "remaining",
            FieldSlot::Number(|s| &mut s.remaining, (0, u32::MAX as u64)),
            "What the tightest limit has left after the last repeat.",
        ),
        field("delay", FieldSlot::Text(|s| &mut s.delay), "How long the last repeat is held."),
    ],
};
