domain: example
requests:
  descriptors: ["user={header.x-user}"]
descriptors:
  - key: user
    # A year, so that no window ends during a test.
    rate_limit: {name: yearly, unit: year, timezone: UTC, requests_per_unit: 1000000, metered: true}
