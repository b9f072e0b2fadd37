use std::collections::BTreeSet;

use clap::Args;
use regex::Regex;

use super::*;
use crate::server::settings::Settings;

fn command() -> Command {
    Settings::augment_args(Command::new("ratelimitd")).subcommand(Command::new("check"))
}

/// Both are split at spaces.
fn invoke(line: &str, variables: &str) -> Result<Invocation, Vec<String>> {
    let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let variables = pairs.map(|(name, value)| (name.into(), value.into())).collect();
    Invocation::new(&command(), line.split(' ').map(Into::into).collect(), &variables)
}

/// The arguments after the program's name, which must parse.
#[track_caller]
fn flags_of(line: &str, variables: &str) -> Vec<String> {
    let arguments = invoke(line, variables).unwrap().arguments;
    command().try_get_matches_from(&arguments).unwrap();
    arguments[1..].iter().map(|argument| argument.to_str().unwrap().to_owned()).collect()
}

/// A flag that starts with `!` must be absent, whatever its value.
#[track_caller]
fn assert_maps(variables: &str, expected: &str) {
    let flags = flags_of("/bin/ratelimit", variables);
    for wanted in expected.split_whitespace() {
        let holds = match wanted.strip_prefix('!') {
            Some(absent) => flags.iter().all(|flag| flag.split('=').next() != Some(absent)),
            None => flags.iter().any(|flag| flag == wanted),
        };
        assert!(holds, "{variables}: wanted {wanted} of {flags:#?}");
    }
}

#[test]
fn variables_count_only_in_the_go_services_place_and_only_for_serving() {
    assert_eq!(flags_of("ratelimitd", "PORT=1 HOST=x REDIS_URL=r:1 BACKEND_TYPE=memcache"), [""; 0]);
    for (line, variables) in
        [("ratelimit", ""), ("ratelimitd", "RUNTIME_ROOT=/r"), ("ratelimitd", "CONFIG_TYPE=FILE")]
    {
        assert!(flags_of(line, variables).contains(&"--count-rejected=always".to_owned()));
    }
    for line in
        ["ratelimit check", "ratelimit --help", "ratelimit serve -h", "ratelimit help", "ratelimit -V"]
    {
        let arguments = invoke(line, "BACKEND_TYPE=memcache").unwrap().arguments;
        assert_eq!(arguments, line.split(' ').collect::<Vec<_>>());
    }
}

#[test]
fn the_go_services_defaults_hold_also_for_empty_variables() {
    let defaults = format!(
        "--http={} --grpc={} --admin={} --max-connection-age=24h --max-connection-age-grace=1h --json=on
         --rules=/srv/runtime_data/current --rules-named=config --dot-files --count-rejected=always
         --store=redis+unix:///var/run/nutcracker/ratelimit.sock --redis-proxy --redis-keys=envoy
         --log-level=warn --compat-metrics --statsd=localhost:8125 !--xds !--metrics !--tracing !--tls-cert !--redis-per-second",
        listeners::listen_address("::", 8080),
        listeners::listen_address("::", 8081),
        listeners::listen_address("::", 6070),
    );
    assert_maps("", &defaults);
    assert_maps(&consulted().iter().map(|name| format!("{name}= ")).collect::<String>(), &defaults);
}

#[test]
fn variables_become_flags() {
    let cases = [
        ("HOST=::1 PORT=1 GRPC_HOST=127.0.0.2 GRPC_PORT=2", "--http=[::1]:1 --grpc=127.0.0.2:2"),
        ("GRPC_UDS=/run/s GRPC_PORT=2", "--grpc=unix:/run/s"),
        ("GRPC_MAX_CONNECTION_AGE=1h2m3.5s GRPC_MAX_CONNECTION_AGE_GRACE=150µs", "--max-connection-age=1h2m3.5s"),
        ("GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_KEY=k", "!--tls-cert"),
        (
            "GRPC_SERVER_USE_TLS=T GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_KEY=k GRPC_CLIENT_TLS_CACERT=a GRPC_CLIENT_TLS_SAN=s",
            "--tls-cert=c --tls-key=k --tls-client-ca=a --tls-client-san=s",
        ),
        ("RUNTIME_ROOT=/r RUNTIME_SUBDIRECTORY=s RUNTIME_APPDIRECTORY=a", "--rules=/r/s --rules-named=a"),
        (
            "RUNTIME_ROOT=/r RUNTIME_SUBDIRECTORY=s RUNTIME_WATCH_ROOT=False RUNTIME_IGNOREDOTFILES=1",
            "--rules=/r/s/config !--rules-named !--dot-files",
        ),
        (
            "CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_NODE_METADATA=a=1,b:2,c=x=y XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES=0
             XDS_CLIENT_BACKOFF_INITIAL_INTERVAL=20s CONFIG_GRPC_XDS_SERVER_TLS_CACERT=a",
            "--xds=localhost:18000 --xds-node-metadata=a=1 --xds-node-metadata=c=x=y --xds-backoff=20s
             --xds-max-backoff=60s !--xds-max-bytes !--xds-tls-ca !--rules",
        ),
        ("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true SHADOW_MODE=0", "--count-rejected=own !--shadow-mode"),
        ("USE_CALENDAR_MONTH_RATE_LIMIT=true WEEK_RATE_LIMIT_RESET_DAY=Sunday", "--calendar-months --week-start=Sunday !--year-start"),
        ("USE_CALENDAR_YEAR_RATE_LIMIT=true", "--year-start=january"),
        ("LOG_LEVEL=FATAL LOG_FORMAT=JSON NEAR_LIMIT_RATIO=1.5", "--log-level=error --log-format=JSON --near-limit-ratio=1"),
        ("LOG_LEVEL=Warning LOG_FORMAT=pretty", "--log-level=warning !--log-format"),
        ("USE_PROMETHEUS=true PROMETHEUS_ADDR=127.0.0.1:9", "--compat-metrics --metrics=127.0.0.1:9 !--statsd"),
        ("DISABLE_STATS=true USE_PROMETHEUS=true USE_STATSD=true", "!--compat-metrics !--metrics !--statsd"),
        ("STATSD_HOST=fd00::1 STATSD_PROTOCOL=udp EXTRA_TAGS=a:1,b:2", "--statsd=[fd00::1]:8125 --statsd-protocol=udp --statsd-tags=a:1,b:2"),
        ("STATSD_PORT=udp://10.0.0.1:9 REDIS_PORT=tcp://10.0.0.2:6379", "--statsd=localhost:8125"),
        ("TRACING_ENABLED=true", "--tracing --tracing-protocol=http --tracing-service=RateLimit"),
        ("REDIS_URL=r:1 REDIS_TIMEOUT=1ms CACHE_KEY_PREFIX=-p_", "--redis-keys=envoy --redis-prefix=-p_ !--redis-timeout !--redis-proxy"),
        (
            "REDIS_URL=r:1 REDIS_PERSECOND=true REDIS_PERSECOND_URL=s:2 REDIS_PERSECOND_TLS=true REDIS_PERSECOND_AUTH=p
             REDIS_TLS_CACERT=a REDIS_TLS_CLIENT_CERT=c",
            "--store=redis://r:1 --redis-per-second=rediss://:p@s:2 --redis-tls-ca=a !--redis-tls-cert",
        ),
        (
            "REDIS_URL=r:1 REDIS_TLS=1 REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=1",
            "--redis-tls-skip-hostname !--redis-tls-skip-verify",
        ),
    ];
    cases.into_iter().for_each(|(variables, expected)| assert_maps(variables, expected));

    let flags = flags_of(
        "ratelimit",
        r"USE_DOG_STATSD=true USE_DOG_STATSD_MOGRIFIERS=hits DOG_STATSD_MOGRIFIER_HITS_PATTERN=^a\.(.{1,9})$
          DOG_STATSD_MOGRIFIER_HITS_NAME=a DOG_STATSD_MOGRIFIER_HITS_TAGS=b:$1,c:d",
    );
    for wanted in [r"--dogstatsd-rewrite=^a\.(.{1,9})$ => a b:$1,c:d", "--statsd-protocol=dogstatsd"] {
        assert!(flags.contains(&wanted.to_owned()), "{flags:#?}");
    }
}

#[test]
fn redis_variables_become_a_url() {
    let cases = [
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=[::1]:1", "redis://[::1]:1"),
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=:1 REDIS_AUTH=p@/%,", "redis://:p%40%2F%25%2C@localhost:1"),
        ("REDIS_URL=r:1 REDIS_AUTH=u:p:q REDIS_TLS=true", "rediss://u:p%3Aq@r:1"),
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=redis://u:p%40@r/3", "redis://u:p%40@r:6379/3"),
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=redis://:p@r:1?db=2 REDIS_AUTH=q", "redis://:q@r:1/2"),
        ("REDIS_URL=/run/a?.sock REDIS_AUTH=p", "redis+unix://:p@/run/a%3F.sock"),
        ("REDIS_TYPE=CLUSTER REDIS_URL=a:1,b:2 REDIS_TLS=1", "rediss+cluster://a:1,b:2"),
        (
            "REDIS_TYPE=sentinel REDIS_URL=my/main,a:1,b:2 REDIS_AUTH=p REDIS_SENTINEL_AUTH=u:&",
            "redis+sentinel://:p@a:1,b:2/my%2Fmain?sentinel_username=u&sentinel_password=%26",
        ),
    ];
    cases.into_iter().for_each(|(variables, url)| assert_maps(variables, &format!("--store={url}")));
}

#[test]
fn our_own_flags_and_variables_win_even_over_bad_ones() {
    let variables =
        "PORT=x BACKEND_TYPE=memcache REDIS_PERSECOND=true CONFIG_TYPE=GRPC_XDS_SOTW SHADOW_MODE=true
                     RATELIMITD_SHADOW_MODE=false RATELIMITD_STORE=memory";
    let flags = flags_of("ratelimit --http 127.0.0.1:1 --rules=here", variables);
    let is_replaced = |flag: &&String| {
        ["--http", "--rules", "--store", "--redis", "--xds", "--shadow"]
            .iter()
            .any(|start| flag.starts_with(start))
    };
    assert_eq!(flags.iter().filter(is_replaced).collect::<Vec<_>>(), ["--http", "--rules=here"]);
}

#[test]
fn every_bad_variable_is_named_at_once_and_no_value_is_shown() {
    let bad = "PORT=secret GRPC_MAX_CONNECTION_AGE=secret SHADOW_MODE=secret CONFIG_TYPE=secret BACKEND_TYPE=secret
               REDIS_URL=redis://:secret@r:port LOG_LEVEL=secret EXTRA_TAGS=secret WEEK_RATE_LIMIT_RESET_DAY=secret
               USE_CALENDAR_YEAR_RATE_LIMIT=secret REDIS_AWS_IAM_AUTH=true LIMIT_LIMIT_HEADER=secret:";
    let errors = invoke("ratelimit", bad).err().unwrap();
    let named: BTreeSet<_> = errors.iter().map(|error| error.split(':').next().unwrap()).collect();
    assert_eq!(named, bad.split_whitespace().map(|pair| pair.split('=').next().unwrap()).collect());
    assert!(!errors.concat().contains("secret"), "{errors:#?}");

    for (variables, name) in [
        ("GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=c", "GRPC_SERVER_TLS_KEY"),
        ("USE_CALENDAR_YEAR_RATE_LIMIT=true YEAR_RATE_LIMIT_START_MONTH=13", "YEAR_RATE_LIMIT_START_MONTH"),
        ("REDIS_TLS=true", "REDIS_URL"),
        ("REDIS_SOCKET_TYPE=unix REDIS_URL=r:1", "REDIS_URL"),
        ("REDIS_URL=a:1,b:2", "REDIS_URL"),
        ("REDIS_TYPE=sentinel REDIS_URL=a:1", "REDIS_URL"),
        ("REDIS_TYPE=ring", "REDIS_TYPE"),
        (
            "USE_DOG_STATSD=1 USE_DOG_STATSD_MOGRIFIERS=A DOG_STATSD_MOGRIFIER_A_NAME=n",
            "DOG_STATSD_MOGRIFIER_A_PATTERN",
        ),
    ] {
        let errors = invoke("ratelimit", variables).err().unwrap();
        assert!(matches!(&errors[..], [only] if only.starts_with(&format!("{name}: "))), "{errors:#?}");
    }
}

#[test]
fn a_variable_without_effect_is_noted_once() {
    let idle = "REDIS_POOL_SIZE=4 MEMCACHE_SRV=m REDIS_PERSECOND_URL=r:1 TRACING_SERVICE_NAME=t REDIS_AWS_IAM_REGION=r
                LIMIT_REQUEST_RESET_HEADER=X REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR=true YEAR_RATE_LIMIT_START_MONTH=4";
    let notes = invoke("ratelimit", &format!("{idle} REDIS_URL=r:1 PORT=1")).unwrap().notes.join("\n");
    for name in idle.split_whitespace().map(|pair| pair.split('=').next().unwrap()) {
        assert_eq!(notes.matches(name).count(), 1, "{name} in {notes}");
    }
    assert!(!notes.contains("REDIS_URL") && !notes.contains("PORT"), "{notes}");
}

fn notes_of(variables: &str) -> Vec<String> {
    invoke("ratelimit", variables).unwrap().notes
}

#[test]
fn a_ratio_out_of_range_is_noted_with_the_value_used() {
    assert_eq!(
        notes_of("NEAR_LIMIT_RATIO=80"),
        ["NEAR_LIMIT_RATIO is 80, which is not from 0 to 1: 1 is used"]
    );
    assert_eq!(
        notes_of("TRACING_ENABLED=true TRACING_SAMPLING_RATE=-1"),
        ["TRACING_SAMPLING_RATE is -1, which is not from 0 to 1: 0 is used"]
    );
    assert_eq!(notes_of("NEAR_LIMIT_RATIO=1.0"), [""; 0]);
}

#[test]
fn unverified_clients_get_a_warning_of_their_own() {
    let tls = "GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_KEY=k";
    for name in ["GRPC_SERVER_TLS_CA_CERT", "GRPC_CLIENT_TLS_SAN"] {
        let notes = notes_of(&format!("{tls} {name}=a"));
        let warning = format!("gRPC clients are NOT verified, although {name} is set");
        assert!(matches!(&notes[..], [only] if only.starts_with(&warning)), "{notes:?}");
        assert!(!notes_of(&format!("{tls} {name}=a GRPC_CLIENT_TLS_CACERT=a")).concat().contains("NOT"));
    }
}

#[test]
fn only_under_the_go_services_name_are_unknown_arguments_dropped() {
    let line = "--other=secret -x secret --threads 3";
    let renamed = invoke(&format!("ratelimit {line}"), "").unwrap();
    assert!(renamed.arguments.ends_with(&["--threads".into(), "3".into()]));
    command().try_get_matches_from(renamed.arguments).unwrap();
    assert!(renamed.notes.len() == 3 && !renamed.notes.concat().contains("secret"), "{:?}", renamed.notes);

    let own_name = invoke(&format!("ratelimitd {line}"), "RUNTIME_ROOT=/r").unwrap();
    assert!(command().try_get_matches_from(own_name.arguments).is_err());
}

fn consulted() -> BTreeSet<String> {
    translate(&command(), &Variables::new(), &Variables::new()).consulted.into_keys().collect()
}

#[test]
fn the_manual_lists_exactly_the_variables_that_are_read() {
    let row = Regex::new(r"(?m)^\| (`[A-Z][^|]*)\|").unwrap();
    let name = Regex::new("`([A-Z_]+)`").unwrap();
    let cells = row.captures_iter(include_str!("../../../../docs/migrating.md")).map(|row| row[1].to_owned());
    let cells: String = cells.collect();
    let listed: BTreeSet<_> = name.captures_iter(&cells).map(|name| name[1].to_owned()).collect();
    assert_eq!(listed.symmetric_difference(&consulted()).collect::<Vec<_>>(), [""; 0]);
}
