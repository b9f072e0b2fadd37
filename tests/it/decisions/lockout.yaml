- name: each offence locks for longer, the last duration repeats, and offences are forgotten
  rules:
    - {key: u, rate_limit: {unit: second, requests_per_unit: 1, lockout: [10s, 1m], forgive_after: 1d}}
  steps:
    - {call: [u=a], admit: YN, reset: [10]}
    - {at: 9, call: [u=a, u=b], admit: N, each: NY, reset: [1, 1], left: [0, 1]}
    - {at: 10, call: [u=a], admit: YN, reset: [60]}
    - {at: 70, call: [u=a], admit: YN, reset: [60]}
    - {at: 86529, call: [u=a], admit: YN, reset: [60]}
    - {at: 172989, call: [u=a], admit: YN, reset: [10]}

- name: a retry, a peek and a call that another limit refused do not make the next refusal an offence
  rules:
    - {key: u, rate_limit: {unit: hour, requests_per_unit: 2, lockout: [1m, 5h], count_rejected: never}}
    - {key: closed, rate_limit: {unit: hour, requests_per_unit: 0}}
  steps:
    - {call: [u=a], admit: Y}
    - {call: [u=a x2], admit: N, reset: [3600]}
    - {at: 10, call: [u=a], admit: N, reset: [50]}
    - {at: 60, call: [u=a x0], admit: Y, left: [1]}
    - {call: [u=a, closed=a], admit: N, each: YN}
    - {call: [u=a x2], admit: NN, reset: [3540], left: [1]}
    - {call: [u=a], admit: YN, reset: [18000]}

- name: while it is locked only a refund fits, and nothing else is charged
  rules:
    - {key: u, rate_limit: {unit: hour, requests_per_unit: 5, lockout: 1m, count_rejected: always}}
  steps:
    - {call: [u=a x6], admit: N}
    - {call: [u=a -4], admit: Y, left: [0], reset: [60]}
    - {call: [u=a], admit: NNN, reset: [60]}
    - {call: [u=a x0], admit: N}
    - {at: 60, call: [u=a x0], admit: Y, left: [3]}

- name: on a postpaid limit the report that leaves no room offends, and reports are charged while it is locked
  rules:
    - {key: u, rate_limit: {unit: minute, requests_per_unit: 2, algorithm: sliding_window_log, postpaid: true, lockout: [5m, 1h]}}
  steps:
    - {call: [u=a], admit: YY, reset: [300]}
    - {at: 100, call: [u=a x0], admit: N, reset: [200]}
    - {at: 290, call: [u=a], admit: NN, reset: [10]}
    - {at: 301, call: [u=a x0], admit: NN, reset: [49]}
    - {call: [u=a], admit: N, reset: [3600]}

- name: reports that fill each window are locked out for longer and longer, though no peek is refused
  rules:
    - {key: u, rate_limit: {unit: minute, requests_per_unit: 5, postpaid: true, lockout: [1m, 1h]}}
    - {key: b, rate_limit: {unit: minute, requests_per_unit: 2, algorithm: token_bucket, postpaid: true, lockout: 1h}}
  steps:
    - {call: [u=a x4, b=a], admit: Y, left: [1, 1]}
    - {at: 1, call: [u=a, b=a], admit: Y, reset: [60, 3600]}
    - {at: 61, call: [u=a x0], admit: Y}
    - {call: [u=a x5], admit: Y, reset: [3600]}
    - {at: 600, call: [u=a x0], admit: N}

- name: a lockout holds in every rule that shares the counter and has one
  rules:
    - key: page
      descriptors:
        - {key: u, rate_limit: {name: n, count_by: [u], unit: minute, requests_per_unit: 1, algorithm: token_bucket, lockout: 1h}}
  steps:
    - {call: [page=a>u=a], admit: YN}
    - {at: 600, call: [page=b>u=a], admit: N, reset: [3000]}
