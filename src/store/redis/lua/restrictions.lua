-- Extends `main.lua` to counters with restrictions. After a job's checks, `restrictions.rs` packs more for each counter
-- and each check. The keys of the restrictions follow those of the counters, and its reports follow theirs.

local leases = KINDS[16]

local function next_key()
  keys_taken = keys_taken + 1
  return keys[keys_taken]
end

local arguments, last_id = ARGV, 1
while (arguments[last_id] or '') ~= '' do
  last_id = last_id + 1
end

local function next_id()
  last_id = last_id + 1
  return arguments[last_id]
end

-- Gives the counter its next ids, and the keys of its restrictions.
local function locate_restrictions(counter)
  counter.lease = counter.has_lease and next_id()
  counter.lock_key = counter.has_lockout and next_key()
  counter.caller = counter.has_shares and next_id()
  counter.shares_key = counter.has_shares and next_key()
  counter.held = counter.reservations and next_key()
  for index = 1, counter.held and #counter.reservations or 0 do
    counter.reservations[index].id = next_id()
  end
end

-- A number with a bit for each part, and then those parts.
local function report_restrictions(counter, now)
  local report, share = counter.parts, counter.share
  if counter.lock then
    report = report .. lockout.report(counter.lock)
  end
  if counter.lease then
    report = report .. leases.list(counter)
  end
  if share then
    report = report .. pack('<dd', share.fits and 1 or 0, share.left)
  end
  if counter.held then
    report = report .. pack('<d', counter.wants_held and reservations.held(counter, now) or 0)
  end
  return report
end

-- Closes the check's room if the restrictions refuse the call. Jobs are reused, so it starts from what was sent.
local function check_restrictions(check, now)
  local counter, room = check.counter, check.sent_room
  check.room, check.policy = room, check.sent_policy
  check.fits = counter.used < room or counter.used == room and counter.fraction <= check.room_fraction
  check.locked = check.durations and now < counter.lock.ends
  check.leaves_no_room = check.durations and check.offends_from >= 0
    and counter.used + min(counter.fraction, 1) >= check.offends_from
  if check.locked and check.fits and counter.hits >= 0 or check.is_fair and not counter.share.fits then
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
  local counters, checks, now = job.counters, job.restricted_checks, job.now
  for index = 1, #counters do
    load(counters[index], now)
  end
  for index = 1, #counters do
    local counter = counters[index]
    locate_restrictions(counter)
    counter.lock = counter.lock_key and lockout.load(counter.lock_key, counter.recorded, now)
    if counter.caller then
      shares.check(shares.load(counter, now), counter, counter.checked_hits, now)
    end
  end
  for index = 1, #checks do
    check_restrictions(checks[index], now)
  end
  local admitted, reports, restriction_reports = is_admitted(job), '', ''
  for index = 1, #counters do
    local counter = counters[index]
    restriction_reports = restriction_reports .. report_restrictions(counter, now)
    reports = reports .. conclude(counter, admitted, now)
    if counter.held and counter.charged then
      reservations.reserve(counter, job)
    end
    if counter.share and (counter.charged or not counter.share.fits) then
      shares.note(counter.share, counter.hits, counter.charged)
    end
  end
  for index = 1, #checks do
    if checks[index].durations and not checks[index].locked then
      update_lockout(checks[index], now)
    end
  end
  return reports .. restriction_reports, admitted
end

-- Runs alone. The job ends in 1 if the caller had not used the limit since its lockout.
local function undo_with_restrictions(job)
  local counter, now = job.counters[1], job.now
  local hits = counter.hits
  load(counter, now)
  locate_restrictions(counter)
  counter.kind.undo(counter, now, struct.unpack('<ddd', job.rest))
  -- A later window is left for a call to divide.
  if counter.caller and counter.ends == struct.unpack('<d', job.rest) then
    shares.note(shares.load(counter, now), -hits, true)
  end
  if counter.held then
    reservations.undo(counter)
  end
  if counter.lock_key and job.rest:byte(-1) == 1 then
    lockout.set_resumed(lockout.load(counter.lock_key, counter.recorded, now), 0, now)
  end
  return 1
end

-- The counter's own key comes first, because a proxy routes by it.
local function merge_lockout(job)
  next_key()
  lockout.merge(lockout.load(next_key(), job.recorded, job.now), job.now, struct.unpack('<dddd', job.rest))
  return 1
end

-- The job ends in the lease's expiry.
local function take_lease(job)
  leases.take({ key = next_key(), recorded = job.recorded }, job.now, next_id(), (struct.unpack('<d', job.rest)))
  return 1
end

local function release_lease(job)
  return leases.release(next_key(), job.now, next_id()) and 1 or 0
end

-- The job ends in the reservation's id, estimate, expiry, place and mark. Its estimate has been written back already.
local function write_reservation(job)
  local id, estimate, expiry, at, mark = struct.unpack('<c32dddd', job.rest)
  next_key()
  reservations.add(next_key(), job, id, estimate, expiry, at, mark)
  return 1
end

-- Its id is the reservation's, with the cost, the time at which that came, and perhaps a nonce. With a nonce
-- there is a key for a receipt, from which another attempt learns what this one did if the reply is lost.
local function settle(job)
  local counter, now = job.counters[1], job.now
  local settlement = next_id()
  local id, cost, received, position = struct.unpack('<c32dd', settlement)
  local nonce = settlement:sub(position)
  load(counter, now)
  local held = next_key()
  local receipt = nonce ~= '' and next_key()
  local estimate, ends, window, hits = reservations.settle(counter, held, now, id, cost, received)
  local reply = pack('<dddd', estimate, ends, window, hits)
  if receipt and estimate > 0 then
    call('SET', receipt, nonce .. reply, 'EX', '120')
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

OPERATIONS[1], OPERATIONS[2] = check_and_charge, undo_with_restrictions
OPERATIONS[16], OPERATIONS[17], OPERATIONS[18] = merge_lockout, take_lease, release_lease
OPERATIONS[19], OPERATIONS[20], OPERATIONS[21] = write_reservation, settle, expire_reservations

local unpack_plain_job = unpack_job

local function unpack_counter(counter, packed, position)
  local parts, wants_held, count
  parts, wants_held, count, position = struct.unpack('<BBI4', packed, position)
  counter.parts, counter.wants_held = pack('<d', parts), wants_held == 1
  counter.has_lockout, counter.has_lease, counter.has_shares = parts % 2 == 1, parts % 4 >= 2, parts % 8 >= 4
  counter.reservations = parts >= 8 and {}
  for index = 1, count do
    local estimate, lease
    estimate, lease, position = struct.unpack('<dd', packed, position)
    counter.reservations[index] = { id = false, estimate = estimate, lease = lease }
  end
  return position
end

local function unpack_check(check, packed, position)
  local is_fair, durations
  is_fair, durations, position = struct.unpack('<BB', packed, position)
  check.is_fair = is_fair == 1
  if check.is_fair then
    local counter, ceiling = check.counter, nil
    ceiling, counter.checked_hits, position = struct.unpack('<dd', packed, position)
    counter.ceiling = counter.ceiling or ceiling
  end
  if durations > 0 then
    local may_offend, postpaid
    may_offend, postpaid, check.offends_from, check.forgive_after, position = struct.unpack('<BBdd', packed, position)
    check.may_offend, check.postpaid, check.durations = may_offend == 1, postpaid == 1, {}
    for index = 1, durations do
      check.durations[index], position = struct.unpack('<d', packed, position)
    end
  end
  return position
end

-- `job.restricted_checks` are those that have a lockout or fair shares.
function unpack_job(packed)
  local job, restricted, position = unpack_plain_job(packed), {}, 1
  for _, counter in ipairs(job.counters) do
    position = unpack_counter(counter, job.rest, position)
  end
  for _, check in ipairs(job.checks) do
    position = unpack_check(check, job.rest, position)
    if check.is_fair or check.durations then
      check.sent_room, check.sent_policy, restricted[#restricted + 1] = check.room, check.policy, check
    end
  end
  job.restricted_checks, job.rest = restricted, job.rest:sub(position)
  return job
end
