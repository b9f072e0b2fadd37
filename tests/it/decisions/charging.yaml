- name: a call refused by one limit is charged to another only if that says always
  rules:
    - {key: user, rate_limit: {unit: day, requests_per_unit: 2}}
    - {key: own, rate_limit: {unit: day, requests_per_unit: 20}}
    - {key: never, rate_limit: {unit: day, requests_per_unit: 20, count_rejected: never}}
    - {key: always, rate_limit: {unit: day, requests_per_unit: 20, count_rejected: always}}
    - {key: token, rate_limit: {unit: day, requests_per_unit: 20, algorithm: token_bucket}}
  steps:
    - {call: [user=a, own=a, never=a, always=a, token=a], admit: YYNNNN, each: NYYYY, left: [0, 18, 18, 14, 18]}

- name: by default only a fixed window and a log count their own refusals
  rules:
    - {key: fixed, rate_limit: {unit: day, requests_per_unit: 8}}
    - {key: log, rate_limit: {unit: day, requests_per_unit: 8, algorithm: sliding_window_log}}
    - {key: counter, rate_limit: {unit: day, requests_per_unit: 8, algorithm: sliding_window_counter}}
    - {key: token, rate_limit: {unit: day, requests_per_unit: 8, algorithm: token_bucket}}
    - {key: never, rate_limit: {unit: day, requests_per_unit: 8, count_rejected: never}}
  steps:
    - {call: [fixed=a, log=a, counter=a, token=a, never=a], hits: 5, admit: YN, left: [0, 0, 3, 3, 3]}
    - {call: [counter=a, token=a, never=a], hits: 3, admit: Y}

- name: refusals take a fixed window one past its ceiling and no further
  rules:
    - {key: own, rate_limit: {unit: day, requests_per_unit: 10}}
    - {key: soft, rate_limit: {unit: day, requests_per_unit: 10, soft_percent: 50, timezone: UTC}}
    - {key: always, rate_limit: {unit: day, requests_per_unit: 10, count_rejected: always}}
  steps:
    - {call: [own=a x8], admit: YNNN}
    - {call: [own=a x0], admit: N}
    - {call: [own=a -4], admit: Y, left: [3]}
    - {call: [own=b x8, soft=b x8, always=b x8], admit: YNNN}
    - {call: [own=b -10, soft=b -10, always=b -10], admit: Y, left: [9, 4, 0]}

- name: of several limits, the answer shows the longest refusal, else the least remaining, else the first
  rules:
    - key: u
      rate_limits:
        - {name: short, unit: minute, requests_per_unit: 3, count_rejected: never}
        - {name: long, unit: day, requests_per_unit: 5, count_rejected: never}
  steps:
    - {call: [u=a], admit: YYYN, named: [short], reset: [60]}
    - {call: [u=a x3], admit: N, named: [long], reset: [86400]}
    - {at: 60, call: [u=a], admit: Y, named: [long], left: [1]}
    - {call: [u=b x2], admit: Y}
    - {at: 120, call: [u=b], admit: Y, named: [short], left: [2]}

- name: a descriptor's cost beats the call's, and only a descriptor's 0 is a peek
  rules:
    - {key: u, rate_limit: {unit: day, requests_per_unit: 12}}
  steps:
    - {call: [u=a], hits: 0, admit: Y, left: [11]}
    - {call: [u=a, u=b x5, u=c x0], hits: 3, admit: Y, left: [8, 7, 12]}
    - {call: [u=a x8], admit: Y, left: [0]}
    - {call: [u=a x0], admit: YYY, left: [0]}
    - {call: [u=a], admit: N}
    - {call: [u=a x0], admit: N}
    - {call: [u=a -0], admit: N}

- name: postpaid usage counts past the budget, and a peek then needs room for one hit
  rules:
    - {key: u, rate_limit: {unit: hour, requests_per_unit: 600, algorithm: token_bucket, postpaid: true}}
  steps:
    - {call: [u=a x0], admit: Y, left: [600]}
    - {call: [u=a x700], admit: N}
    - {call: [u=a x0], admit: N, reset: [606]}
    - {at: 605, call: [u=a x0], admit: N}
    - {at: 606, call: [u=a x0], admit: YYY, left: [1]}

- name: postpaid usage counts in every limit, whichever refuses
  rules:
    - key: u
      rate_limits:
        - {name: hourly, unit: hour, requests_per_unit: 40, postpaid: true}
        - {name: weekly, unit: week, requests_per_unit: 90, postpaid: true}
  steps:
    - {call: [u=a x70], admit: N, named: [hourly]}
    - {at: 3600, call: [u=a x0], admit: Y, named: [weekly], left: [20]}
    - {call: [u=a x20], admit: Y, left: [0]}
    - {call: [u=a x0], admit: N, named: [weekly]}

- name: a refund always succeeds, and stops at an unused limit
  rules:
    - {key: fixed, rate_limit: {unit: minute, requests_per_unit: 7}}
    - {key: log, rate_limit: {unit: minute, requests_per_unit: 7, algorithm: sliding_window_log}}
    - {key: counter, rate_limit: {unit: minute, requests_per_unit: 7, algorithm: sliding_window_counter}}
    - {key: token, rate_limit: {unit: minute, requests_per_unit: 7, algorithm: token_bucket}}
    - {key: leaky, rate_limit: {unit: minute, requests_per_unit: 7, algorithm: leaky_bucket}}
  steps:
    - {call: [fixed=a, log=a, counter=a, token=a, leaky=a], hits: 7, admit: Y}
    - {call: [fixed=a -2, log=a -2, counter=a -2, token=a -2, leaky=a -2], admit: Y, left: [2, 2, 2, 2, 2], delay: 0}
    - {call: [fixed=a -50, log=a -50, counter=a -50, token=a -50, leaky=a -50], admit: Y, left: [7, 7, 7, 7, 7]}
    - {call: [fixed=a, log=a, counter=a, token=a, leaky=a], hits: 8, admit: N, each: NNNNN}

- name: a refund comes off a log's newest hits, refused ones included
  rules:
    - {key: u, rate_limit: {unit: minute, requests_per_unit: 30, algorithm: sliding_window_log}}
  steps:
    - {call: [u=a x22], admit: Y}
    - {at: 10, call: [u=a x25], admit: N}
    - {at: 20, call: [u=a -25], admit: Y, left: [8], reset: [40]}

- name: a refund is made even when the call is refused
  rules:
    - {key: u, rate_limit: {unit: day, requests_per_unit: 9}}
  steps:
    - {call: [u=a x6], admit: Y}
    - {call: [u=a -4, u=b x10], admit: N, each: YN, left: [7, 0]}

- name: hits on one counter are added up, and charged once
  rules:
    - {key: u, rate_limit: {unit: day, requests_per_unit: 8, algorithm: token_bucket}}
  steps:
    - {call: [u=a x2, u=a x3], admit: Y, left: [3, 3]}
    - {call: [u=a x2, u=a x2], admit: N, each: NN, left: [3, 3]}
    - {call: [u=a x5, u=a -3], admit: Y, left: [1, 1]}

- name: two limits on one counter each judge the sum, in either order
  rules:
    - {key: u, rate_limit: {unit: day, requests_per_unit: 20}}
  steps:
    - {call: [u=a, u=a @5/DAY], admit: YYN, each: YN, left: [14, 0]}
    - {call: [u=b @5/DAY, u=b], admit: YYN, each: NY, left: [0, 14]}

- name: counts go past 32 bits, the answer saturates, and nothing wraps
  rules:
    - {key: bytes, rate_limit: {unit: week, requests_per_unit: 20000000000}}
    - {key: fixed, rate_limit: {unit: week, requests_per_unit: 9}}
    - {key: log, rate_limit: {unit: week, requests_per_unit: 9, algorithm: sliding_window_log}}
  steps:
    - {call: [bytes=a x6000000000], admit: YY, left: [4294967295], limit: [4294967295/WEEK]}
    - {call: [bytes=a x7999999997], admit: Y, left: [3]}
    - {call: [fixed=a x18446744073709551615, fixed=a x2, log=a x18446744073709551615], admit: NNN, each: NNN}
    - {call: [fixed=a, log=a], admit: N, each: NN}
