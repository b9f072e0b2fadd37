-- Renews one replica's allotments, and tells it which limits other replicas have changed. Version 1 of the keys:
--
-- KEYS[1] is a sorted set of "REPLICA LIMIT", scored by the microsecond of the change.
-- Each other key is a hash for one limit, from a replica to "EXPIRES GRANTED DEMANDS". EXPIRES is in
-- microseconds. DEMANDS is pairs of a number of buckets and their demand. Rates are requests in 10 minutes.
--
-- ARGV is the replica, the allotment's microseconds and the last change that it saw; then for each limit its name,
-- its rate, what the replica has assigned, what it wants, its demands, and 1 to announce a change.

local MAX_CHANGES = 256

local changes, replica, lease_time, seen = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3]
local now = server_micros()
local lease_millis = text(lease_time / 1000)

local newest
local function announce(name)
  newest = (newest or math.max(now, tonumber(call('ZRANGE', changes, -1, -1, 'WITHSCORES')[2] or 0))) + 1
  call('ZADD', changes, text(newest), replica .. ' ' .. name)
end

local function renew(key, name, limit, assigned, wanted, demands, has_changed)
  local free, was_known, elsewhere, expired = tonumber(limit), 0, {}, {}
  local fields = call('HGETALL', key)
  for index = 1, #fields, 2 do
    local expires, granted, theirs = string.match(fields[index + 1], '^(%d+) (%d+) (.*)$')
    if fields[index] == replica then
      was_known = 1
    elseif expires and tonumber(expires) > now then
      free = free - tonumber(granted)
      elsewhere[#elsewhere + 1] = theirs
    else
      expired[#expired + 1] = fields[index]
    end
  end
  local granted = text(math.max(tonumber(assigned), math.min(tonumber(wanted), free)))
  if demands == '' then
    call('HDEL', key, replica)
  else
    call('HSET', key, replica, text(now + lease_time) .. ' ' .. granted .. ' ' .. demands)
    call('PEXPIRE', key, lease_millis)
  end
  for _, field in ipairs(expired) do
    call('HDEL', key, field)
  end
  if has_changed == '1' and #elsewhere > 0 then
    announce(name)
  end
  return { granted, was_known, table.concat(elsewhere, ' ') }
end

local allotments = {}
for index = 2, #KEYS do
  local at = 6 * index - 8
  allotments[index - 1] = renew(KEYS[index], ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3], ARGV[at + 4], ARGV[at + 5])
end
if newest then
  local old = call('ZCOUNT', changes, '-inf', text(now - lease_time))
  if old > 0 then
    call('ZREMRANGEBYRANK', changes, 0, text(math.min(old, MAX_CHANGES) - 1))
  end
  call('PEXPIRE', changes, lease_millis)
end

local changed = {}
if seen ~= '' then
  changed = call('ZRANGEBYSCORE', changes, '(' .. seen, '+inf', 'LIMIT', 0, MAX_CHANGES)
  if #changed > 0 then
    seen = text(tonumber(call('ZSCORE', changes, changed[#changed])))
  end
end
return { { allotments, changed, seen } }
