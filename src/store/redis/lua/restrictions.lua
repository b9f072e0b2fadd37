-- Extends `main.lua` to counters with restrictions, in a script of its own so that other calls do not pay for it.
-- After a job's checks, `restrictions.rs` packs more for each counter and each check. The keys of the restrictions
-- follow those of the counters, and its reports follow theirs.

local function next_key()
  keys_taken = keys_taken + 1
  return keys[keys_taken]
end

local function load_restrictions(counter, now)
  counter.lock = counter.has_lockout and lockout.load(next_key(), counter.recorded, now)
  counter.shares = counter.caller and shares.load(next_key(), counter, counter.ceiling or 0)
  counter.held = counter.reservations and next_key()
end

-- A number with a bit for each part, and then those parts.
local function report_restrictions(counter, now)
  local lock, lease, share, held = counter.lock, counter.lease, counter.shares, counter.held
  return pack('<d', (lock and 1 or 0) + (lease and 2 or 0) + (share and 4 or 0) + (held and 8 or 0))
    .. (lock and lockout.report(lock) or '')
    .. (lease and leases.list(counter) or '')
    .. (share and pack('<dd', share.fits and 1 or 0, share.left) or '')
    .. (held and pack('<d', counter.wants_held and reservations.held(counter, now) or 0) or '')
end

-- Closes the check's room if the restrictions refuse the call. Jobs are reused, so it starts from what was sent.
local function check_restrictions(check, now)
  local counter, room = check.counter, check.sent_room
  check.room, check.policy = room, check.sent_policy
  check.fits = counter.used < room or counter.used == room and counter.fraction <= check.room_fraction
  check.locked = check.durations and now < counter.lock.ends
  check.leaves_no_room = check.durations and check.offends_from >= 0
    and counter.used + min(counter.fraction, 1) >= check.offends_from
  if check.locked and check.fits and counter.hits >= 0 or check.is_fair and not counter.shares.fits then
    check.room = -1
  end
  if check.locked and counter.hits >= 0 and not check.postpaid then
    check.policy = 0
  end
end

local function update_lockout(check, now)
  local counter = check.counter
  if counter.charged and counter.hits > 0 and (check.fits or check.postpaid) then
    lockout.set_resumed(counter.lock, 1, now)
  end
  if not check.fits and check.may_offend or counter.charged and check.leaves_no_room then
    lockout.offend(counter.lock, check, now)
  end
end

function check_and_charge(job)
  local counters, now, reports = job.counters, job.now, {}
  for _, counter in ipairs(counters) do
    load(counter, now)
  end
  for _, counter in ipairs(counters) do
    load_restrictions(counter, now)
    if counter.shares then
      shares.check(counter.shares, counter, counter.checked_hits, now)
    end
  end
  for _, check in ipairs(job.checks) do
    check_restrictions(check, now)
  end
  local admitted = is_admitted(job)
  for index, counter in ipairs(counters) do
    counter.charged = counter.hits ~= 0 and (admitted and counter.if_admitted or not admitted and counter.if_refused)
    reports[#counters + index] = report_restrictions(counter, now)
    reports[index] = conclude(counter, admitted, now)
    if counter.held and counter.charged then
      reservations.reserve(counter, job)
    end
    if counter.shares then
      if counter.charged or not counter.shares.fits then
        shares.note(counter.shares, counter, counter.hits, counter.charged)
      end
      shares.save(counter.shares, counter, now)
    end
  end
  for _, check in ipairs(job.checks) do
    if check.durations and not check.locked then
      update_lockout(check, now)
    end
  end
  return table.concat(reports, '', 1, 2 * #counters), admitted
end

-- Runs alone. The job ends in 1 if the caller had not used the limit since its lockout.
local function undo_with_restrictions(job)
  local counter, now = job.counters[1], job.now
  local hits = counter.hits
  undo(job)
  -- A later window is left for a call to divide.
  counter.caller = counter.ends == struct.unpack('<d', job.rest) and counter.caller
  load_restrictions(counter, now)
  if counter.shares then
    shares.note(counter.shares, counter, -hits, true)
    shares.save(counter.shares, counter, now)
  end
  if counter.held then
    reservations.undo(counter)
  end
  if counter.lock and job.rest:byte(-1) == 1 then
    lockout.set_resumed(counter.lock, 0, now)
  end
  return 1
end

-- The counter's own key comes first, because a proxy routes by it.
local function merge_lockout(job)
  next_key()
  lockout.merge(lockout.load(next_key(), job.recorded, job.now), job.now, struct.unpack('<dddd', job.rest))
  return 1
end

-- The job ends in the lease's expiry and its member.
local function take_lease(job)
  local counter, expiry = { key = next_key(), recorded = job.recorded }, struct.unpack('<d', job.rest)
  if expiry > job.now then
    leases.take(counter, job.now, job.rest:sub(9), expiry)
  end
  return 1
end

local function release_lease(job)
  return leases.release(next_key(), job.now, job.rest) and 1 or 0
end

-- The job ends in the reservation's id, estimate, expiry, place and mark. Its estimate has been written back already.
local function write_reservation(job)
  local id, estimate, expiry, at, mark = struct.unpack('<c32dddd', job.rest)
  next_key()
  reservations.add(next_key(), job, id, estimate, expiry, at, mark)
  return 1
end

-- The job ends in the reservation's id, the cost, the time at which that came, and perhaps a nonce. With a nonce
-- there is a key for a receipt, from which another attempt learns what this one did if the reply is lost.
local function settle(job)
  local counter, now = job.counters[1], job.now
  local id, cost, received, position = struct.unpack('<c32dd', job.rest)
  local nonce = job.rest:sub(position)
  load(counter, now)
  local held = next_key()
  local receipt = nonce ~= '' and next_key()
  local estimate, ends, window, hits = reservations.settle(counter, held, now, id, cost, received)
  local reply = pack('<dddd', estimate, ends, window, hits)
  if receipt and estimate > 0 then
    call('SET', receipt, nonce .. reply, 'EX', 120)
  elseif receipt and (values[receipt] or ''):sub(1, #nonce) == nonce then
    reply = values[receipt]:sub(#nonce + 1)
  end
  counter.hits = 0
  return reply .. conclude(counter, false, now)
end

local function expire_reservations(job)
  next_key()
  return pack('<dd', reservations.expire(next_key(), job.now))
end

KINDS[16] = leases
OPERATIONS[1], OPERATIONS[2] = check_and_charge, undo_with_restrictions
OPERATIONS[16], OPERATIONS[17], OPERATIONS[18] = merge_lockout, take_lease, release_lease
OPERATIONS[19], OPERATIONS[20], OPERATIONS[21] = write_reservation, settle, expire_reservations

local unpack_plain_job = unpack_job

function unpack_job(packed)
  local job, position = unpack_plain_job(packed), 1
  local function take(kind)
    local value
    value, position = struct.unpack(kind, job.rest, position)
    return value
  end
  for _, counter in ipairs(job.counters) do
    counter.has_lockout = take('B') == 1
    counter.lease = counter.kind == leases and take('c32') .. ':' .. text(counter.hits)
    counter.caller = take('B') == 1 and take('c16')
    local reserves = take('B')
    counter.reservations, counter.wants_held = reserves > 0 and {}, reserves == 2
    for index = 1, reserves > 0 and take('<I4') or 0 do
      local id = take('c32')
      local estimate = take('<d')
      counter.reservations[index] = { id = id, estimate = estimate, lease = take('<d') }
    end
  end
  for _, check in ipairs(job.checks) do
    check.sent_room, check.sent_policy = check.room, check.policy
    check.is_fair = take('B') == 1
    if check.is_fair then
      local counter, ceiling = check.counter, take('<d')
      counter.ceiling, counter.checked_hits = counter.ceiling or ceiling, take('<d')
    end
    local durations = take('B')
    if durations > 0 then
      check.may_offend = take('B') == 1
      check.postpaid = take('B') == 1
      check.offends_from = take('<d')
      check.forgive_after, check.durations = take('<d'), {}
      for index = 1, durations do
        check.durations[index] = take('<d')
      end
    end
  end
  job.recorded, job.rest = struct.unpack('<d', packed, 2) >= 0, job.rest:sub(position)
  return job
end
