-- All overrides, in five keys that share a hash tag. ARGV is an operation's name and its arguments.
-- Times are in microseconds, and each one that is handed out is later than the last.
--
-- records  hash        =<id>: `<written> <value>`; a removal has no value. `clock`: the last time handed out.
--                      `checksum`: the sum of every <written>. `horizon`: removals up to it are forgotten.
-- changes  sorted set  every id, by when its record arrived here.
-- removed  sorted set  the ids of removals, by <written>.
-- writes   sorted set  the record of writes, by time.
-- restoring  string    there for a moment after a replica has put records back, or has begun to look for lost ones.

local records, changes, removed, writes, restoring = unpack(KEYS)
local MODULUS = 4294967296
local OWN_FIELDS = 3
local MAX_REMOVALS, REMOVALS_AT_ONCE = 100000, 250
local RESTORING_MILLIS = 2000

-- One key is of no use without the other, and the replicas put back what is lost.
local count = call('ZCARD', changes)
if count ~= math.max(0, call('HLEN', records) - OWN_FIELDS) then
  call('UNLINK', records, changes, removed)
  count = 0
end

local own = call('HMGET', records, 'clock', 'checksum', 'horizon')
local clock, checksum, horizon = tonumber(own[1]) or 0, tonumber(own[2]) or 0, tonumber(own[3]) or 0
local now = server_micros()
local has_changed = false

local function read(id)
  local written, value = string.match(call('HGET', records, '=' .. id) or '', '^(%d+) (.*)$')
  return tonumber(written) or 0, value or ''
end

local function add_to_checksum(added, taken)
  checksum = (checksum + added % MODULUS - taken % MODULUS) % MODULUS
end

local function tick(after)
  clock = math.max(now, clock + 1, after + 1)
  return clock
end

local function store(id, written, value, old_written)
  call('HSET', records, '=' .. id, text(written) .. ' ' .. value)
  call('ZADD', changes, text(clock), id)
  if value == '' then
    call('ZADD', removed, text(written), id)
  else
    call('ZREM', removed, id)
  end
  add_to_checksum(written, old_written)
  has_changed = true
end

local function forget_old_removals()
  if call('ZCARD', removed) < MAX_REMOVALS + REMOVALS_AT_ONCE then
    return
  end
  local oldest = call('ZPOPMIN', removed, REMOVALS_AT_ONCE)
  for index = 1, #oldest, 2 do
    local written = tonumber(oldest[index + 1])
    horizon = math.max(horizon, written)
    call('HDEL', records, '=' .. oldest[index])
    call('ZREM', changes, oldest[index])
    add_to_checksum(0, written)
  end
end

-- Makes replicas that are starting wait for the rest. A server that is full may refuse that.
local function note_restoring()
  redis.pcall('SET', restoring, 1, 'PX', RESTORING_MILLIS)
end

local operations = {}

-- Returns the next ids and their records, and where to go on from.
function operations.changes(cursor, most, is_restoring)
  if is_restoring == '1' then
    note_restoring()
  end
  local ids, stored = call('ZRANGEBYSCORE', changes, '(' .. cursor, '+inf', 'LIMIT', 0, most), {}
  if #ids > 0 then
    local fields = {}
    for index, id in ipairs(ids) do
      fields[index] = '=' .. id
    end
    stored = call('HMGET', records, unpack(fields))
    cursor = text(tonumber(call('ZSCORE', changes, ids[#ids])))
  end
  return { ids, stored, cursor, count, text(checksum), text(horizon), text(now), call('EXISTS', restoring) }
end

-- Then an id, its new value, and the <written> and value that the writer holds, for each change.
-- Returns how it went, and each one's <written>, or 0 if there was nothing to remove.
function operations.write(not_after, newest, token, most_writes, is_conditional)
  if now > tonumber(not_after) then
    return { 'late', {} }
  end
  for index = 7, is_conditional == '1' and #ARGV or 0, 4 do
    if read(ARGV[index]) > tonumber(ARGV[index + 2]) then
      return { 'overtaken', {} }
    end
  end
  local reply = {}
  for index = 7, #ARGV, 4 do
    local id, value, written = ARGV[index], ARGV[index + 1], 0
    local old_written, old = read(id)
    if tonumber(ARGV[index + 2]) > math.max(old_written, horizon) then
      old = ARGV[index + 3]
    end
    if value ~= '' or old ~= '' then
      written = tick(tonumber(newest))
      store(id, written, value, old_written)
      call('ZADD', writes, text(written), table.concat({ text(written), id, token, old, value }, '\n'))
    end
    reply[#reply + 1] = text(written)
  end
  call('ZREMRANGEBYRANK', writes, 0, text(-1 - tonumber(most_writes)))
  return { 'written', reply }
end

-- An id and a <written> for each override that has ended. One that was written again since is kept.
function operations.expire()
  for index = 2, #ARGV, 2 do
    local written = read(ARGV[index])
    if written == tonumber(ARGV[index + 1]) then
      store(ARGV[index], tick(written), '', written)
    end
  end
  return 1
end

-- An id, a <written> and a value for each record. A newer one that is here stays.
function operations.put_back()
  note_restoring()
  for index = 2, #ARGV, 3 do
    local id, written = ARGV[index], tonumber(ARGV[index + 1])
    local old_written = read(id)
    if written > old_written and (written > horizon or ARGV[index + 2] ~= '') then
      tick(written)
      store(id, written, ARGV[index + 2], old_written)
    end
  end
  return 1
end

function operations.writes(before, most)
  return call('ZREVRANGEBYSCORE', writes, '(' .. before, '-inf', 'LIMIT', 0, most)
end

-- A time and a text for each write that was made before there was a Redis.
function operations.add_writes()
  return call('ZADD', writes, unpack(ARGV, 2))
end

local reply = run(operations)
if has_changed then
  forget_old_removals()
  call('HSET', records, 'clock', text(clock), 'checksum', text(checksum), 'horizon', text(horizon))
end
return { reply }
