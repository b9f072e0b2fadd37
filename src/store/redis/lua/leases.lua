-- The twin of `algorithm/leases.rs`: a sorted set in which a lease is `<id>:<slots>`, with its expiry as the score.
-- The member `slots` has their sum as a negative score, and so comes first.

local leases = { parameters = { 'lease_length', 'unused', 'unused' } }

local LISTED_LEASES, MIN_EXPIRED = 16, 4
-- One run of the script may remove only so many. Those that are left hold their slots until a later run.
local expired_left = 512

local function slots_in(member)
  return tonumber(member:sub(34))
end

local function slots_taken(key)
  return 0 - (tonumber(call('ZSCORE', key, 'slots') or 0))
end

local function save_slots(key, slots)
  call('ZADD', key, text(0 - slots), 'slots')
end

function leases.load(counter, now)
  local key = counter.key
  counter.used = slots_taken(key)
  if counter.used == 0 then
    return
  end
  local expired = call('ZRANGEBYSCORE', key, '(0', text(now), 'LIMIT', 0, text(max(expired_left, MIN_EXPIRED)))
  if #expired > 0 then
    for _, member in ipairs(expired) do
      counter.used = counter.used - slots_in(member)
    end
    expired_left = expired_left - #expired
    call('ZREMRANGEBYRANK', key, 1, text(#expired))
    save_slots(key, counter.used)
  end
end

function leases.report()
  return 0, 0, 0
end

-- The slots that are taken, and the newest leases, in case the replica must go on without us.
function leases.list(counter)
  local newest, parts = {}, {}
  if counter.used > 0 then
    newest = call('ZREVRANGEBYSCORE', counter.key, '+inf', '(0', 'WITHSCORES', 'LIMIT', 0, LISTED_LEASES)
  end
  for index = 1, #newest, 2 do
    parts[#parts + 1] = pack('<dd', slots_in(newest[index]), tonumber(newest[index + 1])) .. newest[index]:sub(1, 32)
  end
  return pack('<dd', counter.used, #parts) .. table.concat(parts)
end

function leases.take(counter, now, member, expiry)
  if call('ZADD', counter.key, 'NX', text(expiry), member) == 1 then
    save_slots(counter.key, (counter.used or slots_taken(counter.key)) + slots_in(member))
    local millis = time_to_live(counter, expiry - now)
    if call('PTTL', counter.key) < tonumber(millis) then
      call('PEXPIRE', counter.key, millis)
    end
  end
end

function leases.charge(counter, now)
  leases.take(counter, now, counter.lease, now + counter.lease_length)
end

-- Whether the lease was there, and had not expired.
function leases.release(key, now, member)
  local expiry = call('ZSCORE', key, member)
  if not expiry then
    return false
  end
  local slots = slots_taken(key) - slots_in(member)
  if slots > 0 then
    call('ZREM', key, member)
    save_slots(key, slots)
  else
    call('UNLINK', key)
  end
  return tonumber(expiry) > now
end

function leases.undo(counter, now)
  leases.release(counter.key, now, counter.lease)
end
