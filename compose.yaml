# Envoy, two replicas of ratelimitd and Redis, in front of a stand-in application.
#
#   docker compose up --build
#   curl -i -H 'x-user: ada' http://127.0.0.1:10000/
services:
  envoy:
    image: envoyproxy/envoy:v1.40-latest
    volumes:
      - ./deploy/envoy/replicas.yaml:/etc/envoy/envoy.yaml:ro
    ports:
      - 127.0.0.1:10000:10000
    depends_on: [ratelimitd, app]

  ratelimitd:
    build: .
    image: ratelimitd:0.2.0
    pull_policy: build
    environment:
      RATELIMITD_STORE: redis://redis:6379
      RATELIMITD_JSON: "off"
      RATELIMITD_SHUTDOWN_DELAY: 5s
    volumes:
      # The folder rather than a file, so that an edit is seen however the editor saves it.
      - ./config:/etc/ratelimitd/config:ro
      # Each replica gets a state folder of its own.
      - /var/lib/ratelimitd
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 35s
    deploy:
      replicas: 2
    depends_on: [redis]

  redis:
    image: redis:8-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes:
      - redis:/data

  app:
    image: nginx:stable-alpine

volumes:
  redis:
