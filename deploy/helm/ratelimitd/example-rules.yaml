domain: example
requests:
  # Have your authentication set x-user: a client that picks its name picks its limit.
  descriptors: ["remote_address={client_ip}", "user={header.x-user}"]
descriptors:
  - key: remote_address
    ipv6_prefix: 64
    rate_limit: {unit: minute, requests_per_unit: 600, algorithm: sliding_window_counter}
  - key: user
    rate_limit: {unit: minute, requests_per_unit: 60, algorithm: token_bucket, burst: 10}
