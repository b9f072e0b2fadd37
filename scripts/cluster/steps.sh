# shellcheck shell=bash
# The steps that scenarios share. Sourcing this makes a namespace, which is deleted when the scenario ends.
set -euo pipefail
: "${KUBECONFIG:?run scripts/test-cluster}" "${RATELIMITD:?run scripts/test-cluster}"
readonly scenario=${0##*/}
readonly namespace=test-$scenario-$RANDOM
# Under target, since kustomize takes only relative paths.
work=$(mkdir -p target && mktemp -d target/cluster.XXXXXX)
# Whose manifests and chart the steps use: this release's, or target/last-release.
release=.
rules=scripts/cluster/rules.yaml

say() { printf '[%s, %3d s] %s\n' "$scenario" "$SECONDS" "$*"; }
fail() { say "FAILED: $*" >&2 && exit 1; }
k() { kubectl --namespace "$namespace" "$@"; }

finish() {
  local status=$?
  set +e
  jobs -pr | xargs --no-run-if-empty kill
  if ((status != 0)); then
    k get pods,persistentvolumeclaims
    k get events --field-selector type=Warning
    for label in app.kubernetes.io/name app; do k logs --selector "$label" --prefix --tail 15; done
  fi
  kubectl delete namespace "$namespace" --wait=false >/dev/null
  rm -rf "$work"
  exit "$status"
}

# pod_security LEVEL
pod_security() { kubectl label --overwrite namespace "$namespace" "pod-security.kubernetes.io/enforce=$1" >/dev/null; }

# expect WHAT WANTED FOUND
expect() {
  [[ $3 == "$2" ]] || fail "$1: wanted $2, found $3"
  say "$1: $3"
}

# expect_in WHAT PART TEXT
expect_in() {
  [[ $3 == *"$2"* ]] || fail "$1 lacks \"$2\": $3"
  say "$1 has \"$2\""
}

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 600))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "gave up waiting until $1"
    sleep 1
  done
}

# Deploying. Fetching the schemas is slow under emulation, and `cargo test` validates the objects.

# apply SET_UP: a folder of deploy/kubernetes, with only the namespace, the rules and Redis's timeout changed.
apply() {
  cp "$rules" "$work/rules.yaml"
  cat >"$work/kustomization.yaml" <<END
namespace: $namespace
resources: [../../$release/deploy/kubernetes/$1]
configMapGenerator: [{name: ratelimitd-rules, behavior: replace, files: [rules.yaml], options: {disableNameSuffixHash: true}}]
patches:
  - target: {kind: Deployment, name: ratelimitd}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: RATELIMITD_REDIS_TIMEOUT, value: 2s}}
END
  kubectl apply --validate=false --kustomize "$work" 2>&1 >/dev/null | sed '/missing the kubectl.kubernetes.io.last-applied/d'
}

# chart [FLAG...]: installs or upgrades the chart.
chart() {
  helm upgrade --install ratelimitd "$release/deploy/helm/ratelimitd" --namespace "$namespace" --wait --timeout 10m \
    --disable-openapi-validation --set-file "rules=$rules" "$@" >/dev/null
}

# with_image FILE: creates the objects in FILE, with this release's tag on the image `ratelimitd`.
with_image() {
  sed "s/image: ratelimitd$/&:$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)/" "$1" | k create --filename - >/dev/null
}

redis_secret() { k create secret generic ratelimitd-redis --from-literal "password=test-$RANDOM" >/dev/null; }

# rolled_out [DEPLOYMENT]
rolled_out() { k rollout status "deployment/${1:-ratelimitd}" --timeout 15m >/dev/null; }

# The names of ratelimitd's pods, with those that are stopping.
pods() { k get pods --selector app.kubernetes.io/name=ratelimitd --output name; }
has_pods() { [[ $(pods | wc -l) == "$1" ]]; }

# settled COUNT: waits until that many pods are up to date and ready, and the old ones are gone.
settled() {
  k wait --for "jsonpath={.spec.replicas}=$1" deployment/ratelimitd --timeout 10m >/dev/null
  rolled_out
  await "the old pods are gone" has_pods "$1"
}

# Notes each number of replicas that the Deployment is given from now on, for fewest_replicas.
watch_replicas() {
  kubectl --namespace "$namespace" get deployment ratelimitd --watch --output 'jsonpath={.spec.replicas}{"\n"}' >"$work/replicas" &
  await "the replicas are watched" test -s "$work/replicas"
}
fewest_replicas() { sort --numeric-sort "$work/replicas" | sed -n 1p; }

# Sending requests

# gateway SERVICE: starts an Envoy with the configuration that `ratelimitd gateway` prints.
gateway() {
  "$RATELIMITD" gateway envoy example --rules "$rules" --service "$1.$namespace.svc:8081" \
    --listen 0.0.0.0:10000 --upstream 127.0.0.1:8000 | start_envoy
}

# plain_gateway SERVICE: for a service that takes only descriptors, the last release's Envoy and rules without `requests`.
# It gets the keepalive that the changelog asks for.
plain_gateway() {
  sed '/^requests:/,+1d' "$rules" >"$work/plain-rules.yaml"
  rules=$work/plain-rules.yaml
  sed -e "s/address: ratelimitd,/address: $1.$namespace.svc,/" \
    -e 's/address: app, port_value: 80/address: 127.0.0.1, port_value: 8000/' \
    -e 's/http2_protocol_options: {}/http2_protocol_options: {connection_keepalive: {interval: 5s, timeout: 5s}}/' \
    target/last-release/deploy/envoy/replicas.yaml | start_envoy
}

# An emulated node can stall for more than the second that Envoy would wait. The admin port is for explain_losses.
start_envoy() {
  sed -e 's/ timeout: 1s/ timeout: 5s/' -e '$a admin: {address: {socket_address: {address: 127.0.0.1, port_value: 9901}}}' |
    k create configmap gateway --from-file envoy.yaml=/dev/stdin --from-literal index.html=ok >/dev/null
  k create --filename scripts/cluster/gateway.yaml >/dev/null
}

# forward TARGET PORT: sets $port to one of this machine that leads there.
forward() {
  local log
  log=$(mktemp "$work/port.XXXXXX")
  kubectl --namespace "$namespace" port-forward --address 127.0.0.1 "$1" ":$2" >"$log" 2>&1 &
  await "the port is forwarded" grep Forwarding "$log"
  port=$(sed -n 's/^Forwarding from 127.0.0.1:\([0-9]*\).*/\1/p' "$log")
}

# Waits until requests through the gateway are limited.
connect() {
  k wait --for condition=Ready pod/gateway --timeout 10m >/dev/null
  forward pod/gateway 10000
  await "requests are limited" is_limited probe
}

# request USER [TIMES]: prints each status, and the limit if one was applied. Envoy fails open, so a bare 200 passed
# unlimited. The lines go by way of standard error, which curl does not hold back.
request() {
  curl --silent --noproxy '*' --max-time 30 --rate 3/s --output /dev/null --header "x-user: $1" \
    --write-out '%{stderr}%{http_code} %header{x-ratelimit-limit}\n' "http://127.0.0.1:$port/?[1-${2:-1}]" 2>&1 || true
}
is_limited() { [[ $(request "$1") == "200 "?* ]]; }
send_twenty() { [[ $(request "$1" 20 | grep --count '^200 .') == 20 ]] || fail "a request was not limited"; }
status_of() { request "$@" | cut -d ' ' -f 1; }

# Counting what is lost

cli() { k exec deployment/ratelimitd --container ratelimitd -- /bin/ratelimitd "$@"; }
# Until a replica has its store again, its counters are a guess.
has_store() { cli counters example user=probe --json | jq --exit-status '.store_trouble == null'; }
count_of() { cli counters example "user=$1" --json | jq '.descriptors[0].limits[0].counter.used'; }
usage_of() { cli usage example "user=$1" --json | jq '[.usage[].used] | add // 0'; }

# Makes a count, a record of usage and a block, for expect_data to find.
make_data() {
  send_twenty alice
  cli overrides set example user=mallory --mode block >/dev/null
  expect_data "at first"
}

# expect_data WHEN
expect_data() {
  await "requests are limited" is_limited probe
  await "the store answers" has_store
  expect "$1, the count, the usage and the blocked caller's status" "20 20 429" \
    "$(count_of alice) $(usage_of alice) $(status_of mallory)"
}

# Sends up to three requests a second as a new caller, for 20 minutes at most.
start_load() {
  local deadline=$((SECONDS + 1200))
  caller=load-$SECONDS
  rm -f "$work/stop" "$work/load"
  while [[ ! -e $work/stop ]] && ((SECONDS < deadline)); do
    request "$caller" 20 | while read -r answer; do echo "$EPOCHREALTIME $answer"; done
  done >"$work/load" &
  load=$!
  await "the load has begun" test -s "$work/load"
}

# Prints when requests of the load failed or passed unlimited, when the pods got ready, and what Envoy saw. Times are UTC.
explain_losses() {
  say "each run of requests that were not limited:"
  jq --raw-input --slurp --raw-output '
    def clock: strftime("%T") + ".\(. * 10 | floor % 10)";
    [splits("\n") | select(. != "") | split(" ") | {at: (.[0] | tonumber), status: .[1], limited: (.[1] == "200" and .[2] != null)}]
    | reduce .[] as $one ([]; if .[-1] | .status == $one.status and .limited == $one.limited
        then .[-1] |= (.last = $one.at | .count += 1) else . + [$one + {last: $one.at, count: 1}] end)
    | .[] | select(.limited | not) | "  \(.at | clock) to \(.last | clock): \(.count) with status \(.status)"' "$work/load"
  say "each pod has been ready since:"
  k get pods --output 'jsonpath={range .items[*]}  {.status.conditions[?(@.type=="Ready")].lastTransitionTime} {.metadata.name}{"\n"}{end}'
  say "Envoy's failed calls, with the first time of each run:"
  k logs gateway --container envoy | sed -n 's/^\[[^ ]* \([^]]*\)].*rate limit fail,/\1/p' | uniq --count --skip-fields 1
  say "Envoy's counters that are not zero:"
  k exec gateway --container app -- wget -qO- http://127.0.0.1:9901/stats |
    sed -En '/: 0$/d; /^cluster\..*(ratelimit\.|timeout|fail|none_healthy|reset|retry|destroy|membership_change)/s/^/  /p'
}

# stop_load [MOST]: no request may have failed, or been limited and then forgotten. MOST may have passed unlimited.
stop_load() {
  local limited unlimited failed gap found what
  await "requests are limited" is_limited probe
  touch "$work/stop"
  wait "$load"
  # The gap runs from the first request that passed unlimited to the one after the last.
  read -r limited unlimited failed gap < <(awk '
    in_gap { gap = $1 - first; in_gap = 0 }
    $2 != 200 { failed++; next }
    NF > 2 { limited++; next }
    { if (!unlimited++) first = $1; gap = $1 - first; in_gap = 1 }
    END { printf "%d %d %d %.1f\n", limited, unlimited, failed, gap }' "$work/load")
  say "under load, $limited requests were limited, $failed failed, and $unlimited passed unlimited within $gap s"
  if ((failed + unlimited > 0)); then explain_losses; fi
  ((limited > 0 && failed == 0 && unlimited <= ${1:-$unlimited})) || fail "requests were lost"
  for what in count usage; do
    found=$("${what}_of" "$caller")
    # A call that Envoy gave up on may still have been charged.
    ((found >= limited && found <= limited + unlimited)) || fail "the load's $what is $found"
    say "the load's $what: $found"
  done
}

kubectl create namespace "$namespace" >/dev/null
trap finish EXIT
pod_security restricted
await "pods can be made" k get serviceaccount default
