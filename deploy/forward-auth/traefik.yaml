# Limits requests by the rules of the domain "shop". `ratelimitd gateway traefik` printed this.
# Save it as traefik.yaml, and start Traefik in that folder: the file names itself for its routes.
global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints:
  web:
    address: "127.0.0.1:10000"
providers:
  file: {filename: traefik.yaml}

http:
  middlewares:
    ratelimitd-shop:
      forwardAuth:
        address: "http://127.0.0.1:8080/auth/shop"
        trustForwardHeader: false
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [ratelimitd-shop]
      service: app
  services:
    app:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:8000"}]
