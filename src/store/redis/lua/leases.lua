-- The twin of `algorithm/leases.rs`: a sorted set in which a lease is `<id>:<slots>`, with its expiry as the score.
-- The member `slots` has their sum as a negative score, and so comes first.

local leases = { parameters = { 'lease_length', 'unused', 'unused' } }
KINDS[16] = leases

-- The rank from which a set is read: its 16 newest leases, and one more member.
local FIRST_READ = '-17'
local MIN_EXPIRED = 4
-- One run of the script may remove only so many. Those that are left hold their slots until a later run.
local expired_left = 512

local function slots_in(member)
  return member:sub(34) + 0
end

local function save_slots(key, slots)
  call('ZADD', key, text(0 - slots), 'slots')
end

local function remove_expired(counter, now)
  local expired = call('ZRANGEBYSCORE', counter.key, '(0', text(now), 'LIMIT', 0, text(max(expired_left, MIN_EXPIRED)))
  for index = 1, #expired do
    counter.used = counter.used - slots_in(expired[index])
  end
  expired_left = expired_left - #expired
  call('ZREMRANGEBYRANK', counter.key, 1, text(#expired))
  save_slots(counter.key, counter.used)
end

-- `counter.newest` has the set's last members and their scores, in turn. That is usually all of it.
function leases.load(counter, now)
  local key = counter.key
  local newest = call('ZRANGE', key, FIRST_READ, '-1', 'WITHSCORES')
  local oldest = newest[1] and newest[1] ~= 'slots' and call('ZRANGE', key, '0', '1', 'WITHSCORES') or newest
  counter.used, counter.newest = 0 - (oldest[2] or 0), newest
  if oldest[4] and oldest[4] + 0 <= now then
    remove_expired(counter, now)
    counter.newest = call('ZRANGE', key, FIRST_READ, '-1', 'WITHSCORES')
  end
end

function leases.report()
  return 0, 0, 0
end

-- The slots that are taken, and the newest leases as text, in case the replica must go on without us.
function leases.list(counter)
  local listed = table.concat(counter.newest, ' ', 3)
  return pack('<dd', counter.used, #listed) .. listed
end

local function add_lease(counter, now, member, slots, expiry)
  local key, newest = counter.key, counter.newest
  if call('ZADD', key, shared_text(expiry), member, shared_text(0 - counter.used - slots), 'slots') == 0 then
    -- The lease was there, and its slots were counted.
    save_slots(key, counter.used)
  end
  if expiry >= (newest[#newest] or 0) + 0 then
    call('PEXPIRE', key, time_to_live(counter, expiry - now, shared_text))
  end
end

function leases.charge(counter, now)
  add_lease(counter, now, counter.lease, counter.hits, now + counter.lease_length)
end

-- Takes a lease that a replica gave out alone.
function leases.take(counter, now, member, expiry)
  if expiry > now and not call('ZSCORE', counter.key, member) then
    leases.load(counter, now)
    add_lease(counter, now, member, slots_in(member), expiry)
  end
end

-- Whether the lease was there, and had not expired.
function leases.release(key, now, member)
  local scores = call('ZMSCORE', key, member, 'slots')
  if not scores[1] then
    return false
  end
  local slots = 0 - (scores[2] or 0) - slots_in(member)
  if slots > 0 then
    call('ZREM', key, member)
    save_slots(key, slots)
  else
    call('UNLINK', key)
  end
  return scores[1] + 0 > now
end

function leases.undo(counter, now)
  leases.release(counter.key, now, counter.lease)
end
