-- The twin of `algorithm/reservations.rs`: a sorted set beside the counter, in which all scores are 0. A reservation
-- is `<id> <estimate> <expiry> <at> <mark>`, and `~<hits>` is what settlements have given back to a bucket.

reservations = {}

-- The set outlives its last reservation by this much, for the settlements that wait out an outage.
local RESERVATIONS_KEPT = 3600 * SECOND
local ID_BYTES = 32

local function fields_of(member)
  local estimate, expiry, at, mark = match(member, '^ (%d+) (%d+) (%d+) (%d+)$', ID_BYTES + 1)
  return estimate + 0, expiry + 0, at + 0, mark + 0
end

local function oldest(key, count)
  return call('ZRANGEBYLEX', key, '-', '(~', 'LIMIT', 0, count)
end

local function find_reservation(key, id)
  return call('ZRANGEBYLEX', key, '[' .. id, '(' .. id .. '!')[1]
end

-- Also returns its member.
local function refunded_in(key)
  local member = call('ZRANGEBYLEX', key, '[~', '+')[1]
  return member and tonumber(member:sub(2)) or 0, member
end

function reservations.add(key, job, id, estimate, expiry, at, mark)
  call('ZADD', key, '0', id .. ' ' .. text(estimate) .. ' ' .. shared_text(expiry) .. ' ' .. shared_text(at) .. ' ' .. shared_text(mark))
  -- With time to spare, most calls need not set it.
  local needed = max(expiry - job.now, 0) + RESERVATIONS_KEPT
  if call('PTTL', key) < needed / 1000 then
    call('PEXPIRE', key, time_to_live(job, needed + RESERVATIONS_KEPT, shared_text))
  end
end

-- Notes the estimates that a counter has just been charged.
function reservations.reserve(counter, job)
  local at, mark = counter.ends, 0
  if counter.kind.is_bucket then
    at, mark = counter.at, add_hits(refunded_in(counter.held), min(counter.used + counter.hits, counter.highest))
  end
  for index = 1, #counter.reservations do
    local new = counter.reservations[index]
    reservations.add(counter.held, job, new.id, new.estimate, job.now + new.lease, at, mark)
  end
end

function reservations.undo(counter)
  for _, new in ipairs(counter.reservations) do
    local member = find_reservation(counter.held, new.id)
    if member then
      call('ZREM', counter.held, member)
    end
  end
end

-- The sum of the estimates that can still be settled, as far as one run can afford to read them.
function reservations.held(counter, now)
  local sum = 0
  for _, member in ipairs(oldest(counter.held, 10000)) do
    local estimate, expiry, at, mark = fields_of(member)
    sum = add_hits(sum, now < expiry and (counter.kind.is_bucket or now < at and mark == 0) and estimate or 0)
  end
  return sum
end

-- Removes the oldest that have expired. Returns their number, and when to look again, or 0 if none is left.
function reservations.expire(key, now)
  local members, expired, next_time = oldest(key, 256), {}, 0
  for _, member in ipairs(members) do
    local _, expiry = fields_of(member)
    if expiry <= now then
      expired[#expired + 1] = member
    elseif next_time == 0 or expiry < next_time then
      next_time = expiry
    end
  end
  if #expired > 0 then
    call('ZREM', key, unpack(expired))
  end
  return #expired, #members == 256 and #expired > 0 and now or next_time
end

-- The part of a refund that has not drained from a bucket meanwhile.
local function undrained(counter, key, refund, estimate, at, mark)
  local micros, refunded, member = max(counter.at - at, 0), refunded_in(key)
  local rest = fmod(micros, counter.period)
  local drained_hits = (micros - rest) / counter.period * counter.rate + multiply_divide(rest, counter.rate, counter.period)
  refund = min(refund, max(max(estimate, mark - refunded) - drained_hits, 0))
  if refund > 0 and call('EXISTS', key) == 1 then
    call('ZADD', key, 0, '~' .. text(add_hits(refunded, refund)))
    if member and refunded < MAX_HITS then
      call('ZREM', key, member)
    end
  end
  return refund
end

-- Ends a reservation that was open at `received`, and charges the loaded counter its cost in place of its estimate.
-- A negative cost is none. Returns the estimate or else 0, the window's end, 1 if that is open or 2 if it was reset,
-- and the hits added.
function reservations.settle(counter, key, now, id, cost, received)
  local member = find_reservation(key, id)
  if not member then
    return 0, 0, 0, 0
  end
  local estimate, expiry, at, mark = fields_of(member)
  if received >= expiry then
    return 0, 0, 0, 0
  end
  call('ZREM', key, member)
  local hits = cost < 0 and 0 or cost - estimate
  if not counter.kind.is_bucket then
    if counter.kind.is_movable and counter.moved_after < at and at < counter.moved_before then
      at = counter.moved_end
    end
    if at ~= counter.ends or mark > 0 then
      return estimate, at, mark > 0 and 2 or 0, 0
    end
  elseif hits < 0 then
    hits = -undrained(counter, key, -hits, estimate, at, mark)
  end
  if hits ~= 0 then
    counter.hits = hits
    counter.kind.charge(counter, now)
    counter.kind.load(counter, now)
  end
  return estimate, at, 1, hits
end
