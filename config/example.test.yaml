# yaml-language-server: $schema=.schema.json
#
# Tests for example.yaml. `ratelimitd test` runs them, and the service ignores them.
# Each test starts with empty counters at 2026-01-01T00:00:00Z, and time passes only where it says so.
domain: example
tests:
  - name: a user gets 10 at once, and then one a second
    calls:
      - {descriptors: user=ada, repeat: 10, expect: ok, remaining: 0}
      - {descriptors: user=ada, expect: over_limit}
      - {descriptors: user=bob, expect: ok}
      - {descriptors: user=ada, after: 1s, repeat: 5, every: 1s, expect: ok}

  - name: all requests share 1,000 a second
    calls:
      - {descriptors: generic_key=everyone, repeat: 1000, expect: ok}
      - {descriptors: [generic_key=everyone, user=ada], expect: over_limit}

  - name: each endpoint has its own limit
    calls:
      - {descriptors: endpoint=login, repeat: 5, expect: ok}
      - {descriptors: endpoint=login, expect: over_limit}
      - {descriptors: endpoint=reads, expect: ok, remaining: 49}
      - {descriptors: endpoint=export, repeat: 3, expect: ok, delay: 200ms}
      - {descriptors: endpoint=health, expect: no_rule}

  - name: each region has its own limit
    calls:
      - {descriptors: region=us, expect: ok, remaining: 99}
      - {descriptors: region=eu, expect: ok, remaining: 49}

  - name: the free tier's quota starts again at midnight
    calls:
      - {descriptors: "tier=free,user=ada", at: "2026-03-01T23:00:00Z", repeat: 100, expect: ok}
      - {descriptors: "tier=free,user=ada", expect: over_limit}
      - {descriptors: "tier=free,user=ada", after: 1h, expect: ok}

  - name: the other tiers get more
    calls:
      - {descriptors: "tier=pro,user=ada", expect: ok, remaining: 9999}
      - {descriptors: "tier=internal,user=ada", hits: 1000000, expect: ok, rule: "tier=internal,user"}

  - name: an IPv6 network counts as one client
    calls:
      - {descriptors: "remote_address=2001:db8::1", repeat: 600, expect: ok}
      - {descriptors: "remote_address=2001:db8::2", expect: over_limit}

  - name: each request takes its route
    calls:
      - {request: POST /login, repeat: 5, expect: ok}
      - {request: POST //login, expect: over_limit}
      - {request: GET /healthz, repeat: 100, expect: ok}
      - {request: GET /, repeat: 50, expect: ok}
      - {request: GET /, expect: over_limit}
      - {request: POST /export, repeat: 2, expect: ok, delay: 100ms}
