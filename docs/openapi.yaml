openapi: "3.1.0"
info:
  title: ratelimitd
  version: "0.2.0"
  description: "The admin API, and /json on the HTTP port. A token that may only read can use only GET. One that is confined to domains sees and changes only those."
servers: [{url: "http://127.0.0.1:6070", description: The admin port}]
security: [{token: []}, {}]
paths:
  /json:
    servers: [{url: "http://127.0.0.1:8080", description: The HTTP port}]
    post:
      operationId: decide
      summary: Check and charge a call
      parameters:
        - {name: strict, in: query, description: Fail if a descriptor reaches no rule, schema: {type: boolean}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Call"}
            example: {domain: saas, descriptors: [{entries: [{key: customer, value: c2}]}]}
      responses:
        "200": {description: Admitted, content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
        "429": {description: Refused, content: {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
        default: {$ref: "#/components/responses/Error"}
  /api/overrides:
    get:
      operationId: listOverrides
      summary: "List the overrides that have not ended, in the order of their ids"
      parameters:
        - {name: domain, in: query, description: Only those of this domain, schema: {type: string}, example: saas}
        - name: match
          in: query
          description: Only those whose match has these entries
          schema: {type: string}
          example: customer=c1
        - {name: rule, in: query, description: Only those with this rule, schema: {type: string}}
        - {name: limit, in: query, description: Only those with this limit, schema: {type: string}}
        - {name: plan, in: query, description: Only those with this plan, schema: {type: string}, example: pro}
        - name: mode
          in: query
          description: Only those with this mode
          schema: {type: string, enum: [block, shadow, "off"]}
        - {name: filter, in: query, description: "Entries of `match`, or words of any text", schema: {type: string}}
        - {$ref: "#/components/parameters/After"}
        - {$ref: "#/components/parameters/PageSize"}
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [overrides, next]
                properties:
                  overrides: {type: array, items: {$ref: "#/components/schemas/Override"}}
                  next: {$ref: "#/components/schemas/Next"}
                  warning: {type: string}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: importOverrides
      summary: "Write several overrides, or none if one is bad"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [overrides]
              properties:
                overrides: {type: array, items: {$ref: "#/components/schemas/Override"}, maxItems: 500}
                check_only: {type: boolean, description: "Write nothing, and list the mistakes"}
            example: {overrides: [{id: leak, domain: saas, match: api_key=k9, mode: block, reason: leaked}]}
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [written, new, room, mistakes]
                properties:
                  written: {type: integer}
                  new: {type: integer, description: How many of the ids had no override}
                  room: {type: integer, description: How many more overrides there was room for}
                  mistakes:
                    type: array
                    items:
                      type: object
                      required: [index, error]
                      properties: {index: {type: integer}, error: {type: string}}
                  warning: {type: string}
        default: {$ref: "#/components/responses/Error"}
  "/api/overrides/{id}":
    parameters: [{name: id, in: path, required: true, schema: {type: string, maxLength: 256}}]
    put:
      operationId: putOverride
      summary: Write an override whole
      parameters:
        - name: descriptor
          in: query
          description: "The call whose `effect` to give, in place of the one that `match` names"
          schema: {type: array, items: {type: string}, maxItems: 64}
        - $ref: "#/components/parameters/IfMatch"
        - $ref: "#/components/parameters/IfNoneMatch"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Override"}
            example: {domain: saas, match: customer=c1, plan: pro, anchor: "2026-03-17T09:30:00Z"}
      responses:
        "200":
          description: It is stored
          headers: {ETag: {$ref: "#/components/headers/ETag"}}
          content: {application/json: {schema: {$ref: "#/components/schemas/Override"}}}
        "409": {$ref: "#/components/responses/Error", description: "The id is that of another grant, and there is no `If-Match`"}
        "412": {$ref: "#/components/responses/Error", description: "The override is not as `If-Match` or `If-None-Match` expects"}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: getOverride
      summary: Read an override
      responses:
        "200":
          description: The last write that any replica has acknowledged
          headers: {ETag: {$ref: "#/components/headers/ETag"}}
          content: {application/json: {schema: {$ref: "#/components/schemas/Override"}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: removeOverride
      summary: Remove an override
      parameters: [{$ref: "#/components/parameters/IfMatch"}, {$ref: "#/components/parameters/IfNoneMatch"}]
      responses:
        "200":
          description: Success
          content: {application/json: {schema: {type: object, required: [removed], properties: {removed: {type: string}}}}}
        "409": {$ref: "#/components/responses/Error", description: "The grant is folded, so a removal would not take it back"}
        "412": {$ref: "#/components/responses/Error", description: "The override is not as `If-Match` or `If-None-Match` expects"}
        default: {$ref: "#/components/responses/Error"}
  /api/override-writes:
    get:
      operationId: listOverrideWrites
      summary: "List the latest writes of overrides, newest first"
      parameters: [{$ref: "#/components/parameters/After"}, {$ref: "#/components/parameters/PageSize"}]
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [writes, next]
                properties:
                  writes:
                    type: array
                    items:
                      type: object
                      required: [time, id, token, old, new]
                      properties:
                        time: {type: string, format: date-time}
                        id: {type: string}
                        token: {type: [string, "null"], description: The token's name}
                        old: {type: [object, "null"], additionalProperties: true, description: The override before}
                        new: {type: [object, "null"], additionalProperties: true, description: The override after}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Error"}
  /api/usage:
    get:
      operationId: listUsage
      summary: List the usage of a domain's metered limits
      parameters:
        - {name: domain, in: query, required: true, description: The domain, schema: {type: string}, example: saas}
        - {name: limit, in: query, description: Only the limits with this name, schema: {type: string}, example: monthly}
        - name: match
          in: query
          description: Only the descriptors with these entries
          schema: {type: string}
          example: customer=c1
        - name: period
          in: query
          description: "current, previous, all, a month such as 2027-01, a day, or a time that the window holds"
          schema: {type: string, default: current}
          example: current
        - name: format
          in: query
          description: "CSV comes whole, and not in pages"
          schema: {type: string, enum: [json, csv], default: json}
          example: json
        - {$ref: "#/components/parameters/After"}
        - {$ref: "#/components/parameters/PageSize"}
      responses:
        "200":
          description: Success
          headers:
            x-ratelimitd-incomplete: {description: Why a CSV answer may lack hits, schema: {type: string}}
          content:
            application/json:
              schema:
                type: object
                required: [usage, next, complete]
                properties:
                  usage: {type: array, items: {$ref: "#/components/schemas/UsageRow"}}
                  next: {$ref: "#/components/schemas/Next"}
                  complete: {type: boolean, description: "False if hits may be missing, and `warning` then says why"}
                  warning: {type: string}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /api/explain:
    get:
      operationId: explain
      summary: "Show a call's rules, overrides and counters, without charging them"
      parameters:
        - {name: domain, in: query, required: true, description: The call's domain, schema: {type: string}, example: saas}
        - name: descriptor
          in: query
          required: true
          description: "Each as key=value,key=value, or a request as POST /login,header.x-org=acme"
          schema: {type: array, items: {type: string}, maxItems: 64}
          example: [customer=c1]
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [admitted, domain, exempt, descriptors]
                properties:
                  admitted: {type: boolean}
                  store_trouble: {type: [string, "null"]}
                  domain: {type: string}
                  exempt: {type: boolean}
                  blocked: {type: boolean}
                  requests:
                    type: array
                    items:
                      type: object
                      required: [request, summary, notes]
                      properties:
                        request: {type: string}
                        domain: {type: string, description: The domain that a route has handed it on to}
                        route: {type: [string, "null"]}
                        summary: {type: string}
                        notes: {type: array, items: {type: string}}
                  descriptors:
                    type: array
                    items:
                      type: object
                      required: [descriptor, outcome, summary, limits]
                      properties:
                        descriptor: {type: string}
                        domain: {type: string, description: "Its domain, if that is not the call's"}
                        outcome: {type: string, enum: [rule, own_limit, release, no_rule, unknown_domain]}
                        summary: {type: string}
                        rule: {type: [string, "null"]}
                        location: {type: [string, "null"]}
                        counted_as: {type: [string, "null"]}
                        fell_off_at: {type: [integer, "null"]}
                        expected: {type: array, items: {type: string}}
                        limits: {type: array, items: {$ref: "#/components/schemas/Limit"}}
                        plans: {type: array, items: {type: string}}
                        overrides: {type: array, items: {$ref: "#/components/schemas/AppliedOverride"}}
                        partial: {type: boolean, description: "A call has more entries, and may have more limits"}
        default: {$ref: "#/components/responses/Error"}
  /api/reset:
    post:
      operationId: reset
      summary: Empty the counters that a call would be charged to
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [domain, descriptors]
              properties:
                domain: {type: string}
                descriptors: {type: array, items: {type: string}}
                reason: {type: string, maxLength: 1024, description: For the log and the list of changes}
            example: {domain: saas, descriptors: [customer=c3], reason: our fault}
      responses:
        "200":
          description: Success
          content:
            application/json: {schema: {type: object, required: [counters], properties: {counters: {type: integer}}}}
        default: {$ref: "#/components/responses/Error"}
  /api/status:
    get:
      operationId: status
      summary: "Show how a replica is doing. With scope=all, `calls` is that of all replicas"
      parameters:
        - {$ref: "#/components/parameters/Scope"}
        - {$ref: "#/components/parameters/Replica"}
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [version, store]
                properties:
                  version: {type: string}
                  host: {type: [string, "null"]}
                  name: {type: string}
                  now: {type: string, format: date-time}
                  uptime_seconds: {type: integer}
                  shadow_mode: {type: boolean}
                  history:
                    type: object
                    required: [step_seconds, points]
                    properties:
                      step_seconds: {type: integer}
                      points: {type: integer}
                      ends_at: {type: string, format: date-time, description: The time of every plot's newest point}
                  calls:
                    type: object
                    required: [per_second, history]
                    properties:
                      per_second: {$ref: "#/components/schemas/Rates"}
                      history: {$ref: "#/components/schemas/History"}
                  store:
                    type: object
                    required: [kind, trouble, counters, max_counters]
                    properties:
                      kind: {type: string}
                      trouble: {type: [string, "null"]}
                      warning: {type: [string, "null"], description: "How the store can lose usage, while rules are metered"}
                      counters: {type: integer}
                      max_counters: {type: integer}
                  reservations:
                    type: object
                    description: Since the replicas started. The estimate of an unsettled one stands
                    required: [settled, unsettled]
                    properties: {settled: {type: integer}, unsettled: {type: integer}}
                  domains: {type: integer}
                  rules: {type: integer}
                  rules_hash: {type: string}
                  reload:
                    type: object
                    required: [loaded_at, failed_at, errors]
                    properties:
                      loaded_at: {type: [string, "null"], format: date-time}
                      failed_at: {type: [string, "null"], format: date-time}
                      errors: {type: array, items: {type: string}}
                      warnings: {type: array, items: {type: string}, description: About the rules in force}
                      broken:
                        type: array
                        description: The domains whose newest rules were refused
                        items:
                          type: object
                          required: [domain, since, errors, has_rules, prevents_start]
                          properties:
                            domain: {type: string}
                            since: {type: string, format: date-time}
                            errors: {type: array, items: {type: string}}
                            has_rules: {type: boolean, description: Whether its last good rules are in force}
                            prevents_start: {type: boolean, description: Whether no replica can start for it}
                  token:
                    type: object
                    description: That of this request
                    required: [name, read_only]
                    properties:
                      name: {type: [string, "null"]}
                      read_only: {type: boolean}
                      domains: {type: array, items: {type: string}, description: "Those that it is confined to, if it is"}
                  queue: {type: boolean, description: Whether there is a queue}
                  fleet: {$ref: "#/components/schemas/Fleet"}
        default: {$ref: "#/components/responses/Error"}
  /api/rules:
    get:
      operationId: listRules
      summary: "List the rules with their traffic, the busiest first"
      parameters:
        - {name: filter, in: query, description: Words that a rule must have, schema: {type: string}, example: saas}
        - {$ref: "#/components/parameters/Top"}
        - {name: history, in: query, description: Add the last five minutes, schema: {type: boolean}, example: true}
        - {name: domain, in: query, description: Only those of this domain, schema: {type: string}, example: saas}
        - {name: rule, in: query, description: Only the rule with this path, schema: {type: string}}
        - name: sort
          in: query
          description: "`refused` puts first those that refused most in the last five minutes"
          schema: {type: string, enum: [busiest, refused], default: busiest}
          example: refused
        - {$ref: "#/components/parameters/Offset"}
        - {$ref: "#/components/parameters/Scope"}
        - {$ref: "#/components/parameters/Replica"}
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [matching, rules]
                properties:
                  matching: {type: integer}
                  fleet: {$ref: "#/components/schemas/Fleet"}
                  rules:
                    type: array
                    items:
                      type: object
                      required: [domain, rule, location, exempt, limits]
                      properties:
                        domain: {type: string}
                        rule: {type: string}
                        location: {type: string}
                        exempt: {type: boolean}
                        blocked: {type: boolean}
                        overrides:
                          type: array
                          description: Those that reach all of its callers
                          items: {$ref: "#/components/schemas/AppliedOverride"}
                        limits: {type: array, items: {$ref: "#/components/schemas/Limit"}}
        default: {$ref: "#/components/responses/Error"}
  /api/refused:
    get:
      operationId: listRefused
      summary: List the most refused callers
      parameters:
        - name: window
          in: query
          description: "Whom to list, and by which counts: those of the last five minutes, or of the last hour"
          schema: {type: string, enum: [recent, hour], default: recent}
          example: hour
        - {name: by_rule, in: query, description: "Share `top` evenly among the rules", schema: {type: boolean}, example: true}
        - {name: filter, in: query, description: Words that a caller must have, schema: {type: string}, example: c1}
        - {name: domain, in: query, description: Only those of this domain, schema: {type: string}, example: saas}
        - {name: rule, in: query, description: Only those of the rule with this path, schema: {type: string}, example: customer}
        - {$ref: "#/components/parameters/Top"}
        - {$ref: "#/components/parameters/Offset"}
        - {$ref: "#/components/parameters/Scope"}
        - {$ref: "#/components/parameters/Replica"}
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [matching, callers, rules]
                properties:
                  matching: {type: integer}
                  callers:
                    type: array
                    items:
                      type: object
                      required: [domain, descriptor, truncated, rule, counted_as, refused, shadowed]
                      properties:
                        domain: {type: string}
                        descriptor: {type: string}
                        truncated: {type: boolean}
                        rule: {type: [string, "null"]}
                        counted_as: {type: [string, "null"]}
                        refused: {type: integer, description: In the last five minutes}
                        shadowed: {type: integer, description: In the last five minutes}
                        last_hour:
                          type: object
                          required: [refused, shadowed]
                          properties: {refused: {type: integer}, shadowed: {type: integer}}
                        limit:
                          type: [object, "null"]
                          description: "The one behind the latest refusal; null if a block caused it"
                          required: [name, description]
                          properties: {name: {type: string}, description: {type: string}}
                        blocked: {type: boolean}
                        block_ended: {type: boolean, description: "A block caused the latest refusal, and none applies now"}
                        first_at: {type: string, format: date-time}
                        last_at: {type: string, format: date-time}
                  rules:
                    type: array
                    description: "The rules of the matching callers. The counts are of all a rule's callers, in the window"
                    maxItems: 100
                    items:
                      type: object
                      required: [domain, rule, callers, refused, shadowed]
                      properties:
                        domain: {type: string}
                        rule: {type: [string, "null"]}
                        callers: {type: integer}
                        refused: {type: integer}
                        shadowed: {type: integer}
                  fleet: {$ref: "#/components/schemas/Fleet"}
        default: {$ref: "#/components/responses/Error"}
  /api/unmatched:
    get:
      operationId: listUnmatched
      summary: "List the descriptors that reached no limit in the last five minutes, and their groups by keys"
      parameters:
        - {name: filter, in: query, description: Words that a descriptor must have, schema: {type: string}, example: nobody}
        - {name: domain, in: query, description: Only those of this domain, schema: {type: string}, example: saas}
        - {name: keys, in: query, description: Only the group with these keys, schema: {type: string}, example: nobody}
        - {$ref: "#/components/parameters/Top"}
        - {$ref: "#/components/parameters/Offset"}
        - {$ref: "#/components/parameters/Scope"}
        - {$ref: "#/components/parameters/Replica"}
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [total, matching, matching_groups, groups, descriptors]
                properties:
                  total: {type: integer, description: The calls of all matching groups}
                  matching: {type: integer}
                  matching_groups: {type: integer}
                  groups:
                    type: array
                    items:
                      type: object
                      required: [domain, keys, calls, descriptors, example, reason, summary]
                      properties:
                        domain: {type: string}
                        keys: {type: string}
                        calls: {type: integer}
                        descriptors: {type: integer, description: How many of its descriptors are kept}
                        example: {type: string}
                        reason: {$ref: "#/components/schemas/UnmatchedReason"}
                        summary: {type: string}
                  descriptors:
                    type: array
                    items:
                      type: object
                      required: [domain, descriptor, truncated, calls, summary]
                      properties:
                        domain: {type: string}
                        descriptor: {type: string}
                        truncated: {type: boolean}
                        keys: {type: string}
                        calls: {type: integer}
                        reason: {$ref: "#/components/schemas/UnmatchedReason"}
                        summary: {type: string}
                  fleet: {$ref: "#/components/schemas/Fleet"}
        default: {$ref: "#/components/responses/Error"}
  /api/replicas:
    get:
      operationId: listReplicas
      summary: "List the replicas by name. Without Redis there is one"
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [replicas, fleet]
                properties:
                  replicas:
                    type: array
                    items:
                      type: object
                      required: [name, this, version, rules_hash, store, rules_differ, degraded, quiet, problems]
                      properties:
                        name: {type: string}
                        this: {type: boolean, description: Whether it is the one that answers}
                        version: {type: string}
                        rules_hash: {type: string}
                        rules: {type: integer}
                        store:
                          type: object
                          required: [kind, trouble]
                          properties: {kind: {type: string}, trouble: {type: [string, "null"]}}
                        started_at: {type: string, format: date-time}
                        seen_seconds_ago: {type: integer}
                        per_second: {$ref: "#/components/schemas/Rates"}
                        rules_differ: {type: boolean}
                        degraded: {type: boolean}
                        quiet: {type: boolean}
                        broken_domains: {type: array, items: {type: string}, maxItems: 50}
                        problems: {type: array, items: {type: string}, description: In sentences}
                  fleet: {$ref: "#/components/schemas/Fleet"}
        default: {$ref: "#/components/responses/Error"}
  /api/changes:
    get:
      operationId: listChanges
      summary: "List reloads, writes of overrides and resets, newest first"
      parameters:
        - {name: top, in: query, description: How many to list, schema: {type: integer, maximum: 500, default: 50}, example: 20}
        - {$ref: "#/components/parameters/Scope"}
        - {$ref: "#/components/parameters/Replica"}
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [changes, warning]
                properties:
                  changes:
                    type: array
                    items:
                      type: object
                      required: [time, kind, summary, details, more, rules]
                      properties:
                        time: {type: string, format: date-time}
                        kind: {type: string, enum: [reload, failed_reload, override, reset]}
                        summary: {type: string}
                        details: {type: array, items: {type: string}, maxItems: 20}
                        more: {type: integer, description: "How many lines `details` leaves out"}
                        rules:
                          type: array
                          description: "Those that `details` speaks of"
                          items:
                            type: object
                            required: [domain, rule]
                            properties: {domain: {type: string}, rule: {type: string}}
                        rules_hash: {type: string, description: Of a reload}
                        previous_hash: {type: string, description: Of a reload}
                        domain: {type: [string, "null"], description: "Of a failed reload, unless all rules were refused"}
                        added: {type: integer, description: Of a reload}
                        changed: {type: integer, description: Of a reload}
                        removed: {type: integer, description: Of a reload}
                        replicas: {type: array, items: {type: string}, description: Of a reload}
                        id: {type: string, description: Of an override}
                        token: {type: [string, "null"], description: Of an override or a reset}
                        reason: {type: [string, "null"], description: Of an override or a reset}
                        old: {type: [object, "null"], additionalProperties: true, description: The override before}
                        new: {type: [object, "null"], additionalProperties: true, description: The override after}
                  warning: {type: [string, "null"]}
                  fleet: {$ref: "#/components/schemas/Fleet"}
        default: {$ref: "#/components/responses/Error"}
  /api/overflow:
    get:
      operationId: queueSummary
      summary: Show the queue's figures
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                description: A token that is confined to domains gets only the first three, of its own calls
                required: [depth, oldest_age_seconds, dead_letters]
                properties:
                  depth: {type: integer}
                  oldest_age_seconds: {type: integer}
                  dead_letters: {type: integer}
                  queued: {type: integer}
                  delivered: {type: integer}
                  failed: {type: integer}
                  dropped: {type: integer}
        default: {$ref: "#/components/responses/Error"}
  /api/queue:
    get:
      operationId: listWaiting
      summary: List the waiting calls
      parameters:
        - {name: counter, in: query, description: Only those behind this counter, schema: {type: string}}
        - {$ref: "#/components/parameters/Offset"}
        - {$ref: "#/components/parameters/Count"}
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [total, calls]
                properties:
                  total: {type: integer}
                  calls:
                    type: array
                    items:
                      type: object
                      required: [id, counter]
                      properties:
                        id: {type: string}
                        counter: {type: string}
                        age_seconds: {type: integer}
                        charged: {type: boolean}
                        attempts: {type: integer}
                        call: {$ref: "#/components/schemas/QueuedCall"}
                        event: {type: object, additionalProperties: true, description: "A usage event, in place of a call"}
        default: {$ref: "#/components/responses/Error"}
  /api/queue/cancel:
    post:
      operationId: cancelWaiting
      summary: Delete waiting calls
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: "One id, one counter, or all"
              properties: {id: {type: string}, counter: {type: string}, all: {type: boolean}}
            example: {all: true}
      responses:
        "200":
          description: Success
          content:
            application/json: {schema: {type: object, required: [cancelled], properties: {cancelled: {type: integer}}}}
        default: {$ref: "#/components/responses/Error"}
  /api/dead-letters:
    get:
      operationId: listDeadLetters
      summary: "List the dead letters, oldest first"
      parameters: [{$ref: "#/components/parameters/Offset"}, {$ref: "#/components/parameters/Count"}]
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [total, dead_letters]
                properties:
                  total: {type: integer}
                  dead_letters:
                    type: array
                    items:
                      type: object
                      required: [id, cause]
                      properties:
                        id: {type: string}
                        died: {type: string, format: date-time}
                        cause: {type: string}
                        attempts: {type: integer}
                        call: {$ref: "#/components/schemas/QueuedCall"}
                        event: {type: object, additionalProperties: true, description: "A usage event, in place of a call"}
        default: {$ref: "#/components/responses/Error"}
  /api/dead-letters/retry:
    post:
      operationId: retryDeadLetters
      summary: Queue dead letters again
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, description: "One id, or all", properties: {id: {type: string}, all: {type: boolean}}}
            example: {all: true}
      responses:
        "200":
          description: Success
          content:
            application/json:
              schema:
                type: object
                required: [retried, no_room]
                properties: {retried: {type: integer}, no_room: {type: integer}}
        default: {$ref: "#/components/responses/Error"}
  /api/dead-letters/clear:
    post:
      operationId: clearDeadLetters
      summary: Delete dead letters
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, description: "One id, or all", properties: {id: {type: string}, all: {type: boolean}}}
            example: {all: true}
      responses:
        "200":
          description: Success
          content: {application/json: {schema: {type: object, required: [cleared], properties: {cleared: {type: integer}}}}}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes: {token: {type: http, scheme: bearer}}
  headers:
    ETag: {description: It changes with each write of the override, schema: {type: string}}
  parameters:
    IfMatch: {name: If-Match, in: header, description: "Only if the override has this `ETag`, or with `*`, if it exists", schema: {type: string}}
    IfNoneMatch: {name: If-None-Match, in: header, description: "With `*`, only if the override does not exist", schema: {type: string}}
    After: {name: after, in: query, description: "The `next` of the page before", schema: {type: string}}
    PageSize:
      name: page_size
      in: query
      description: How many to list
      schema: {type: integer, minimum: 1, maximum: 1000, default: 100}
      example: 100
    Top: {name: top, in: query, description: How many to list, schema: {type: integer}, example: 20}
    Scope:
      name: scope
      in: query
      description: "All replicas together. Without this or `replica`, the answer is of this replica"
      schema: {type: string, enum: [all]}
      example: all
    Replica: {name: replica, in: query, description: "Only the replica with this name, in place of `scope`", schema: {type: string}}
    Offset: {name: offset, in: query, description: How many to skip, schema: {type: integer}, example: 0}
    Count:
      name: limit
      in: query
      description: How many to list
      schema: {type: integer, maximum: 200, default: 100}
      example: 10
  responses:
    Error:
      description: "400 for a bad request, 401 or 403 without the right token, 404, or 503 while the store is down"
      content: {application/json: {schema: {type: object, required: [error], properties: {error: {type: string}}}}}
  schemas:
    Override:
      type: object
      description: "It needs `match`, `rule` or `limit`, and a field that changes something"
      required: [domain]
      properties:
        id: {type: string}
        domain: {type: string}
        match: {type: string, description: "Entries that a descriptor must have, as key=value,key=value"}
        rule: {type: string, description: A rule's path}
        limit: {type: string, description: A limit's name}
        plan: {type: string}
        anchor: {type: string, format: date-time, description: Calendar windows start on this moment's anniversary}
        requests_per_unit: {type: integer, minimum: 0}
        burst: {type: integer, minimum: 1}
        max_in_flight: {type: integer, minimum: 0}
        add: {type: integer, minimum: 0, description: "A grant. All that apply are added to the number of `limit`"}
        folded: {type: object, additionalProperties: true, description: "The `add` of several grants, by their ids"}
        mode: {type: string, enum: [block, shadow, "off"]}
        until: {type: string, format: date-time, description: When it ends by itself}
        reason: {type: string, description: Never shown to clients}
        written: {type: string, format: date-time, readOnly: true}
        no_effect: {type: string, readOnly: true, description: Why it changes nothing at present}
        warning: {type: string, readOnly: true}
        effect:
          type: object
          readOnly: true
          description: "In the answer to a write: what it has done for its caller"
          required: [applies, admitted, summary]
          properties:
            applies: {type: boolean, description: Whether it decides what it sets}
            admitted: {type: boolean, description: Whether the next call would be}
            summary: {type: string}
            remove: {type: string, description: The id of the override whose removal would help}
            reset: {type: string, description: The descriptor whose reset would help}
    AppliedOverride:
      type: object
      required: [id, summary, until, reason]
      properties:
        id: {type: string}
        summary: {type: string}
        match: {type: [string, "null"], description: "Without it, the override is for every caller"}
        rule: {type: [string, "null"]}
        limit: {type: [string, "null"]}
        until: {type: [string, "null"], format: date-time}
        reason: {type: [string, "null"]}
    UsageRow:
      type: object
      required: [descriptor, limit, start, end, requests_per_unit, used, refused, plan]
      properties:
        descriptor: {type: string}
        limit: {type: string}
        start: {type: string, format: date-time}
        end: {type: string, format: date-time}
        requests_per_unit: {type: integer}
        used: {type: integer, description: Hits that were served}
        refused: {type: integer, description: Hits that this limit refused}
        plan: {type: [string, "null"]}
    Next: {type: [string, "null"], description: "If there is more, send this as `after`"}
    Call:
      type: object
      description: Envoy's RateLimitRequest as proto3 JSON
      required: [domain, descriptors]
      properties:
        domain: {type: string}
        descriptors:
          type: array
          items:
            type: object
            required: [entries]
            properties:
              entries:
                type: array
                items: {type: object, required: [key], properties: {key: {type: string}, value: {type: string}}}
              hitsAddend: {type: [integer, string]}
              isNegativeHits: {type: boolean}
              limit:
                type: object
                properties: {requestsPerUnit: {type: integer}, unit: {type: string}, unitMultiplier: {type: integer}}
        hitsAddend: {type: integer}
        payload: {description: "Any JSON, to pass on if the call is queued"}
    Answer:
      type: object
      description: "Envoy's RateLimitResponse as proto3 JSON, which leaves out fields that are 0"
      required: [overallCode]
      properties:
        overallCode: {type: string, enum: [OK, OVER_LIMIT]}
        statuses:
          type: array
          items:
            type: object
            properties:
              code: {type: string, enum: [OK, OVER_LIMIT]}
              currentLimit:
                type: object
                properties:
                  name: {type: string}
                  requestsPerUnit: {type: integer}
                  unit: {type: string}
                  unitMultiplier: {type: integer}
              limitRemaining: {type: integer}
              durationUntilReset: {type: string}
        responseHeadersToAdd: {type: array, items: {type: object, properties: {key: {type: string}, value: {type: string}}}}
        dynamicMetadata: {type: object, additionalProperties: true}
        error: {type: string, description: Why the call was turned away undecided}
    Limit:
      type: object
      required: [name, description]
      properties:
        name: {type: string}
        label: {type: string, description: "What an override's `limit` calls it"}
        description: {type: string}
        algorithm: {type: [string, "null"]}
        requests_per_unit: {type: [integer, "null"]}
        period_seconds: {type: [integer, "null"], description: "Null with `unit: lifetime` too"}
        granted: {type: integer, description: How much of its number comes from grants}
        max_in_flight: {type: integer}
        burst: {type: integer, description: "A bucket's capacity, if it is not its rate"}
        soft_percent: {type: integer}
        plan: {type: string, description: "In /api/rules, the plan that it belongs to"}
        count_by: {type: array, items: {type: string}}
        metered: {type: boolean}
        counter:
          type: object
          required: [used, remaining, reset_seconds, fits]
          properties:
            used: {type: integer}
            remaining: {type: integer}
            reset_seconds: {type: integer}
            window_end: {type: string, format: date-time, description: For a fixed window that ends}
            fits: {type: boolean}
            refuses: {type: boolean, description: A shadow or dry-run limit never does}
            held: {type: integer, description: "With `reserve`, the estimates that can still be settled"}
            offences: {type: integer}
            locked: {type: boolean}
            over_share: {type: boolean, description: "With `fair_by`, `used` is that of all callers, and `remaining` this one's"}
        total:
          type: object
          required: [admitted, refused, shadowed]
          properties: {admitted: {type: integer}, refused: {type: integer}, shadowed: {type: integer}}
        overdrawn: {type: integer}
        per_second: {$ref: "#/components/schemas/Rates"}
        history: {$ref: "#/components/schemas/History"}
    Fleet:
      type: object
      description: "How much of the fleet the answer shows, if the request has `scope` or `replica`"
      required: [replicas, partial, warning]
      properties:
        replicas: {type: integer, description: The running replicas that it has figures of}
        partial: {type: boolean}
        warning: {type: [string, "null"]}
    UnmatchedReason: {type: string, enum: [no_rule, no_limit, unknown_domain]}
    Rates:
      type: object
      required: [admitted, refused, shadowed]
      properties: {admitted: {type: number}, refused: {type: number}, shadowed: {type: number}}
    History:
      type: object
      required: [admitted, refused, shadowed]
      properties:
        admitted: {type: array, items: {type: number}}
        refused: {type: array, items: {type: number}}
        shadowed: {type: array, items: {type: number}}
    QueuedCall:
      type: [object, "null"]
      additionalProperties: true
      description: "What the webhook is sent; null if it is no call that this release can read"
