domain: shop
requests:
  descriptors: ["user={header.x-user}"]
  routes:
    - {path: /healthz, exempt: true}
    - {path: /login, descriptors: ["login={client_ip}"]}
descriptors:
  - key: user
    rate_limit: {unit: hour, requests_per_unit: 3, algorithm: token_bucket}
  - key: login
    rate_limit: {unit: hour, requests_per_unit: 2, algorithm: token_bucket}
