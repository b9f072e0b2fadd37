-- Every queue, in seven keys that share a hash tag. ARGV is an operation's name, how many
-- milliseconds the keys are to live, and the operation's own arguments. Times are in milliseconds.
--
-- calls    hash        <id>: the record. <id>:place: its member of `order`. <id>:paid, <id>:attempts,
--                      <id>:cause. lease:<counter>: `<token> <pace> <waits for room>`, or, as the
--                      first release stored it, only a token.
--                      `sequence`, `bytes`, `dead_bytes`, `ceiling`, `ceiling_until`.
-- order    sorted set  `<counter> <sequence> <id>`, all with one score, so that a queue is a range.
-- due      sorted set  each counter with a queue, by when to look at it; while claimed, the lease's end.
-- ages     sorted set  waiting ids, by when they were queued.
-- dead     sorted set  dead letters' ids, by when they died, in microseconds.
-- reserve  list        padding that release 0.1.0 wrote. It is only ever removed.
-- receipts sorted set  the ids that were lately queued, by when, where a master can be replaced; see recent.rs.

local calls, order, due, ages, dead, padding, receipts = unpack(KEYS)
local NO_TOKEN = '-'

local micros = server_micros()
local now = math.floor(micros / 1000)

local function number_in(field)
  return tonumber(call('HGET', calls, field) or 0)
end

local function place_of(counter, sequence, id)
  return string.format('%s %016d %s', counter, tonumber(sequence), id)
end

local function counter_of(place)
  return string.match(place, '^%S+')
end

local function id_of(place)
  return string.match(place, ' (%S+)$')
end

-- No counter's name has a space, and `!` comes next after it.
local function range_of(counter)
  return '[' .. counter .. ' ', '(' .. counter .. '!'
end

local function length_of(counter)
  return call('ZLEXCOUNT', order, range_of(counter))
end

local function first_place_of(counter)
  local from, to = range_of(counter)
  return call('ZRANGEBYLEX', order, from, to, 'LIMIT', 0, 1)[1]
end

local function lowest_score(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2] or '')
end

local function age_of(id)
  return math.max(0, now - tonumber(call('ZSCORE', ages, id) or now))
end

-- The token, the pace in microseconds, and whether the first call waits for room.
local function lease_of(counter)
  local lease = call('HGET', calls, 'lease:' .. counter) or NO_TOKEN
  local token, pace, waits_for_room = string.match(lease, '^(%S+) (%d+) (%d)')
  return token or lease, pace or '0', waits_for_room or '1'
end

local function set_lease(counter, ...)
  call('HSET', calls, 'lease:' .. counter, table.concat({ ... }, ' '))
end

