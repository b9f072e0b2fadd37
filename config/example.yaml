# yaml-language-server: $schema=.schema.json
#
# Rules to start from. Edits apply within two seconds; `ratelimitd check` tries them first, and
# `ratelimitd gateway envoy example` prints a gateway's configuration for them.
domain: example

# Each request becomes descriptors: lists of key=value entries. One whose header is absent is left out.
# Have your authentication set these headers: a client that picks its name picks its limit.
requests:
  descriptors:
    - "generic_key=everyone"
    - "remote_address={client_ip}"
    - "user={header.x-user}"
    - "region={header.x-region}"
    - "tier={header.x-tier},user={header.x-user}"
  # The first route that matches applies.
  routes:
    - {path: /healthz, exempt: true}
    - {path: /login*, descriptors: ["endpoint=login"]}
    - {path: /export*, descriptors: ["endpoint=export"]}
    - {method: GET, descriptors: ["endpoint=reads"]}

# Each descriptor is looked up in this tree. A rule with no `value` gives every value a counter of its own.
descriptors:
  # One limit that all requests share.
  - key: generic_key
    value: everyone
    rate_limit: {unit: second, requests_per_unit: 1000, algorithm: sliding_window_counter}

  # Per user: 10 at once, then one a second.
  - key: user
    rate_limit: {unit: minute, requests_per_unit: 60, algorithm: token_bucket, burst: 10}

  # Per endpoint. The log is exact: no second, wherever it starts, has more than 5 logins.
  - key: endpoint
    value: login
    rate_limit: {unit: second, requests_per_unit: 5, algorithm: sliding_window_log}
  # With no algorithm, a limit is a fixed window.
  - key: endpoint
    value: reads
    rate_limit: {unit: second, requests_per_unit: 50}
  # Exports wait their turn, and leave 100 ms apart.
  - key: endpoint
    value: export
    rate_limit: {unit: second, requests_per_unit: 10, algorithm: leaky_bucket, burst: 5, max_delay: 500ms}

  # Per region.
  - key: region
    value: us
    rate_limit: {unit: second, requests_per_unit: 100}
  - key: region
    value: eu
    rate_limit: {unit: second, requests_per_unit: 50}

  # Per customer tier: each user has a daily quota, which starts again at midnight.
  # `count_by` leaves the tier out of the counter, so a user who changes tier keeps their usage.
  # A fixed window also counts the calls that it refuses, unless it has `count_rejected: never`.
  - key: tier
    value: free
    descriptors:
      - key: user
        rate_limit:
          {name: daily, count_by: [user], unit: day, requests_per_unit: 100, timezone: UTC, count_rejected: never}
  - key: tier
    value: pro
    descriptors:
      - key: user
        rate_limit:
          {name: daily, count_by: [user], unit: day, requests_per_unit: 10000, timezone: UTC, count_rejected: never}
  - key: tier
    value: internal
    descriptors:
      - key: user
        rate_limit: {unlimited: true}

  # Per client address. An IPv6 client owns a whole /64, so that counts as one address.
  - key: remote_address
    ipv6_prefix: 64
    rate_limit: {unit: minute, requests_per_unit: 600, algorithm: sliding_window_counter}
