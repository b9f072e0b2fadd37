//! One function for each kind of input from outside. Each takes any bytes, panics if something that must hold
//! does not, and returns whether they got past the parser. `.fuzz/README.md` says what must hold.

use std::{
    collections::BTreeSet,
    io::Cursor,
    iter,
    sync::LazyLock,
    time::{Duration, UNIX_EPOCH},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderName, HeaderValue};
use prost::Message;

pub use super::settlements::settlements;
use super::{DecisionPath, settings};
use crate::{
    Descriptor, Limiter, LimiterConfig, ManualClock, Override, Rules,
    cli::{
        gateway::check::{GatewayReport, check_contents},
        replay::log::{FieldNames, MergedLog, Templates},
    },
    engine::{
        budget::MemoryBudget,
        checks::LeaseToken,
        descriptor::{LEASE_KEY, Stage},
        overrides::read_with_id,
        requests::{Action, REQUEST_KEY, RequestTemplate, key, spelling::Target},
        rules::{Files, Options, RuleSet},
    },
    server::{
        api::{JsonGuard, forward_auth::AuthRoute},
        messages::rlqs::{BucketId, UsageReports},
        rlqs::Rlqs,
        settings::Settings,
        status::activity::Activity,
        tasks::Tasks,
        telemetry::Metrics,
        transport::AdmissionControl,
    },
    storage::Storage,
};

const RULES: &str = include_str!("inputs.yaml");
const PATIENCE: Duration = Duration::from_secs(120);

static LIBRARY_RULES: LazyLock<Rules> = LazyLock::new(|| Rules::from_yaml(RULES).expect("valid rules"));

/// Starting one is slow, so all inputs share its counters.
static SERVICE: LazyLock<DecisionPath> = LazyLock::new(|| {
    DecisionPath::with_flags(RULES, &["--max-counters=64", "--client-headers", "--problem-body"])
});

/// A JSON object on each line. Calls are made after each, and ten days pass.
pub fn overrides(input: &[u8]) -> bool {
    let clock = ManualClock::new(UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    let limiter = Limiter::with_config(LIBRARY_RULES.clone(), LimiterConfig::default().clock(clock.clone()));
    let calls: [&[_]; 5] =
        [&[("a", "x")], &[("b", "x"), ("a", "x")], &[("c", "x")], &[("e", "x")], &[("i", "1.2.3.4")]];
    let mut ids = BTreeSet::new();
    for line in lines_of(input) {
        let Ok((id, definition)) = Override::object_in(line).and_then(read_with_id) else { continue };
        assert_eq!(
            Override::from_json(&definition.fields.json()).ok().as_ref(),
            Some(&definition),
            "it cannot be stored"
        );
        if limiter.set_override(&id, definition).is_ok() {
            ids.insert(id);
        }
        for entries in calls {
            _ = limiter.check("d", &[Descriptor::new(entries.iter().copied())]);
        }
        clock.advance(Duration::from_hours(240));
    }
    assert!(ids.iter().all(|id| limiter.remove_override(id)), "an override was lost");
    !ids.is_empty()
}

/// A token, or what one holds inside its Base64.
pub fn lease_tokens(input: &[u8]) -> bool {
    static LIMITER: LazyLock<Limiter> = LazyLock::new(|| {
        let limiter = Limiter::new(LIBRARY_RULES.clone());
        assert!(limiter.check("d", &[Descriptor::new([("c", "x")])]).lease.is_some());
        limiter
    });
    let mut is_token = false;
    for text in [input, format!("1.{}", URL_SAFE_NO_PAD.encode(input)).as_bytes()] {
        if let Some(token) = LeaseToken::parse(text) {
            assert_eq!(LeaseToken::parse(token.to_string().as_bytes()), Some(token));
            is_token = true;
        }
        assert!(LIMITER.check("d", &[Descriptor::new([("ratelimitd.lease", text)])]).admitted);
    }
    assert!(!LIMITER.check("d", &[Descriptor::new([("c", "x")])]).admitted, "a made-up token freed a slot");
    is_token
}

/// One stream's messages, each after a byte of length.
pub fn quota_reports(mut input: &[u8]) -> bool {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| settings(&["--max-quota-buckets=8"]));
    let mut reports = Vec::new();
    while let [length, rest @ ..] = input {
        let encoded;
        (encoded, input) = rest.split_at(rest.len().min((*length).into()));
        reports.extend(UsageReports::decode(Bytes::copy_from_slice(encoded)));
    }
    let usages = reports.iter().flat_map(|report| &report.bucket_quota_usages);
    let mut unanswered: BTreeSet<_> = usages.filter_map(|usage| text_of(usage.bucket_id.as_ref()?)).collect();
    let has_buckets = !unanswered.is_empty();
    run(async {
        let tasks = Tasks::default();
        let metrics = Metrics::default();
        let storage = Storage::default();
        let budget = MemoryBudget::default();
        let quotas = Rlqs::start(&SETTINGS, &storage, &budget, &SERVICE.0, Activity::new(), &metrics, &tasks);
        let mut responses = quotas.open(stream::iter(reports).map(Ok)).expect("room for one stream");
        while let Some(response) = responses.next().await {
            let response = match response {
                Ok(response) => response,
                Err(status) if status.code() == tonic::Code::InvalidArgument => return false,
                Err(status) => panic!("{status}"),
            };
            for action in response.bucket_action {
                unanswered
                    .remove(&action.bucket_id.as_ref().and_then(text_of).expect("an id that Envoy can read"));
            }
        }
        assert!(unanswered.is_empty(), "no assignment for {unanswered:?}");
        assert!(tasks.death().now_or_never().is_none(), "the coordinator has died");
        has_buckets
    })
}

/// `None` unless it has entries, and all that count are text.
fn text_of(id: &BucketId) -> Option<Vec<(String, String)>> {
    let entries: std::collections::BTreeMap<_, _> =
        id.bucket.iter().map(|entry| (&entry.key, &entry.value)).collect();
    let text = |bytes: &Bytes| String::from_utf8(bytes.to_vec()).ok();
    let entries: Option<Vec<_>> =
        entries.into_iter().map(|(key, value)| text(key).zip(text(value))).collect();
    entries.filter(|entries| !entries.is_empty())
}

/// What follows `/auth/` on the first line, and then a header on each.
pub fn forward_auth(input: &[u8]) -> bool {
    static ROUTE: LazyLock<AuthRoute> = LazyLock::new(|| AuthRoute {
        decider: &SERVICE.0,
        guard: JsonGuard::Open,
        admission: AdmissionControl::new(64, PATIENCE).leak(),
        shadow_mode: false,
    });
    let mut lines = lines_of(input);
    let target = [b"/auth/", lines.next().unwrap_or_default()].concat();
    let Ok(mut request) = http::Request::get(target).body(()) else { return false };
    for line in lines {
        let (name, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(0));
        let value = HeaderValue::from_bytes(value.get(1..).unwrap_or_default().trim_ascii());
        if let (Ok(name), Ok(value)) = (HeaderName::from_bytes(name), value) {
            request.headers_mut().append(name, value);
        }
    }
    let is_known = request.uri().path().split('/').nth(2) == Some("d");
    let response = run(ROUTE.answer(request.into_parts().0));
    let status = response.status().as_u16();
    assert!(matches!(status, 200 | 429) || status == 404 && !is_known, "{response:?}");
    is_known
}

/// A `requests` block on the first line, and then an entry of a request on each, as `key=value`.
pub fn requests(input: &[u8]) -> bool {
    let mut lines = lines_of(input);
    let file = [RULES.as_bytes(), b"requests: ", lines.next().unwrap_or_default()].concat();
    let Ok(loaded) = Files::of(&[("rules.yaml", file)]).compile(Options::default()) else { return false };
    let Some(domain) = loaded.rules.domain(b"d") else { return false };
    let Some(block) = domain.requests() else { return false };
    let fields = lines.filter_map(|line| line.split_at_checked(memchr::memchr(b'=', line)?));
    let first = (REQUEST_KEY.as_bytes(), block.field_list().as_bytes());
    let request = Descriptor::new(iter::once(first).chain(fields.map(|(key, value)| (key, &value[1..]))));

    let mut made = Vec::new();
    let Ok(route) = block.apply(&request, 0, domain, &mut made).map(|it| it.route) else { return true };
    for descriptor in &made {
        let keys = || descriptor.entries.iter().map(|entry| &entry.key).filter(|key| *key != LEASE_KEY);
        assert!(descriptor.stage != Stage::Estimate || descriptor.hits(0) > 0, "an estimate is free");
        let has_its_keys =
            |template: &RequestTemplate| template.entries.iter().map(|(key, _)| key).eq(keys());
        assert!(block.all_templates().any(has_its_keys), "a request has changed a descriptor's keys");
    }
    if let Some(sent) = request.entries.iter().find(|entry| entry.key == key::PATH && !entry.value.is_empty())
    {
        let path = Target::read(&sent.value).path;
        assert_eq!(Target::read(&path).path, path, "a path has two spellings");
        let as_sent = Target::read(&sent.value).path_as_sent;
        let is_doubtful =
            |segment: &[u8]| segment == b".." || segment.contains(&b';') || segment.contains(&b'\\');
        let is_exempt = route.is_some_and(|route| route.action == Action::Exempt && !route.paths.is_empty());
        assert!(
            !is_exempt || !as_sent.split(|&byte| byte == b'/').any(is_doubtful),
            "a doubtful path is exempt"
        );
    }
    true
}

/// An access log in any format and wrapping.
pub fn logs(input: &[u8]) -> bool {
    let descriptors = ["a={client_ip}", "b={method} {path_without_query},a={user}", "e={header.e}"];
    let templates = Templates::new("d", &descriptors.map(|text| text.parse().expect("a valid template")), 1);
    let file = Box::new(Cursor::new(input.to_vec()));
    let names = FieldNames { time: None, hits: None };
    let Ok(mut log) = MergedLog::open(vec![("log".to_owned(), file)], &templates, names, PATIENCE) else {
        return false;
    };
    let mut last = None;
    while let Ok(Some(record)) = log.read() {
        assert!(last.replace(record.time) <= Some(record.time), "the records are out of order");
        for descriptor in templates.request(record).descriptors {
            let keys: Vec<_> = descriptor.entries.iter().map(|entry| &*entry.key).collect();
            assert!(
                matches!(keys[..], [b"a" | b"e"] | [b"b", b"a"]),
                "a line has changed a descriptor's keys"
            );
        }
    }
    last.is_some()
}

/// Envoy's configuration, a config dump or a manifest.
pub fn gateway_files(input: &[u8]) -> bool {
    const BLOCK: &str = "requests: {descriptors: ['a={header.a}', 'c={jwt.c}', 'z={path}']}";
    static LOADED: LazyLock<RuleSet> = LazyLock::new(|| {
        let files = Files::of(&[("rules.yaml", [RULES, BLOCK].concat())]);
        files.compile(Options::default()).expect("valid rules").rules
    });
    let checked = check_contents(&[("gateway.yaml".to_owned(), input.to_vec())], &LOADED);
    let failure = match &checked {
        Ok(GatewayReport { problems, summary }) => {
            std::hint::black_box(problems.warnings.to_string());
            assert!(!problems.errors.is_empty() || !summary.is_empty(), "it passes, with nothing compared");
            problems.errors.to_string()
        }
        Err(error) => error.to_string(),
    };
    assert!(failure.is_empty() || failure.contains("gateway.yaml"), "the file is not named: {failure}");
    checked.is_ok()
}

fn lines_of(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|&byte| byte == b'\n')
}

fn run<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().expect("a runtime");
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }).expect("it hangs")
}
