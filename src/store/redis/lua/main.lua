-- Each ARGV is a job packed by `counters.rs`, or how many more of the last one follow. A job takes the
-- next of KEYS, and adds an item to the reply. Only what must be atomic is done here; the answer is
-- worked out from what is reported.
--
-- What only one call has, such as its lease, is an id. The ids follow the jobs, after an empty argument.

local HEADER_BYTES = 21
local ORDINARY = 1

local keys, keys_taken = KEYS, 0
-- A script that has restrictions sets those that it has.
local lockout, shares, reservations

-- Gives the counter the next key, and reads its state.
local function load(counter, now)
  keys_taken = keys_taken + 1
  counter.key, counter.fraction = keys[keys_taken], 0
  counter.if_admitted, counter.if_refused, counter.exceeded = false, false, false
  counter.kind.load(counter, now)
end

-- Whether some domain has no quota left. Each has a range of `job.quotas` roles.
local function lacks_quota(job, is_spent)
  local has_room = {}
  for _, check in ipairs(job.checks) do
    if check.role > ORDINARY then
      local domain = floor((check.role - ORDINARY - 1) / job.quotas)
      has_room[domain] = has_room[domain] or not is_spent[check.role]
    end
  end
  for _, room in pairs(has_room) do
    if not room then
      return true
    end
  end
  return false
end

-- The verdict. It also notes for each counter in which case it is charged.
-- A check's `policy` has a bit for each case that is charged: fits and admitted, fits and refused,
-- and the same two for not fitting. Its `role` is 0 for a limit that cannot refuse, 1 for an
-- ordinary one, and above that a quota's number.
local function is_admitted(job)
  local checks, refused, is_spent = job.checks, false, nil
  for index = 1, #checks do
    local check = checks[index]
    local counter, policy, room = check.counter, check.policy, check.room
    if counter.used > room or counter.used == room and counter.fraction > check.room_fraction then
      policy = (policy - policy % 4) / 4
      counter.exceeded = counter.exceeded or {}
      table.insert(counter.exceeded, room)
      if check.role == ORDINARY then
        refused = true
      elseif check.role > ORDINARY then
        is_spent = is_spent or {}
        is_spent[check.role] = true
      end
    end
    counter.if_admitted = counter.if_admitted or policy % 2 == 1
    counter.if_refused = counter.if_refused or policy % 4 >= 2
  end
  return not refused and not (is_spent and lacks_quota(job, is_spent))
end

-- Reports the counter as it is, and then charges it if the verdict says so.
local function conclude(counter, admitted, now)
  local kind = counter.kind
  local charged = counter.hits ~= 0 and (admitted and counter.if_admitted or not admitted and counter.if_refused)
  counter.charged = charged
  local first, second, third, rest = kind.report(counter, now)
  if charged then
    kind.charge(counter, now)
  end
  if kind.tidy then
    kind.tidy(counter, now)
  end
  local report = pack('<ddddd', now, charged and 1 or 0, first, second, third)
  return rest and report .. rest or report
end

local function check_and_charge(job)
  local counters, now = job.counters, job.now
  for index = 1, #counters do
    load(counters[index], now)
  end
  local admitted = is_admitted(job)
  local reports = conclude(counters[1], admitted, now)
  for index = 2, #counters do
    reports = reports .. conclude(counters[index], admitted, now)
  end
  return reports, admitted
end

-- By their numbers in `counters.rs`. Other files add theirs.
local OPERATIONS = { check_and_charge }

local function unpack_job(packed)
  local operation, time, counter_count, check_count, quotas, position = struct.unpack('<BdI4I4I4', packed)
  local recorded, counters, checks = time >= 0, {}, {}
  for index = 1, counter_count do
    local number, hits, stop_at, period, first, second, third, after = struct.unpack('<Bdddddd', packed, position)
    local kind = KINDS[number]
    local names = kind.parameters
    counters[index], position = {
      kind = kind, recorded = recorded, hits = hits, stop_at = stop_at, period = period,
      [names[1]] = first, [names[2]] = second, [names[3]] = third,
      -- `load` sets these; naming them here spares the table from growing.
      key = false, used = 0, fraction = 0, if_admitted = false, if_refused = false, exceeded = false, charged = false,
    }, after
    if kind.is_movable then
      local counter = counters[index]
      counter.anchored, counter.moved_after, counter.moved_end, counter.moved_before, position =
        struct.unpack('<dddd', packed, position)
    end
  end
  for index = 1, check_count do
    local number, role, policy, room, room_fraction, after = struct.unpack('<I4I4Bdd', packed, position)
    checks[index], position = {
      counter = counters[number], role = role, policy = policy, room = room, room_fraction = room_fraction,
    }, after
  end
  return {
    run = OPERATIONS[operation], recorded = recorded, now = recorded and time or server_time,
    counters = counters, checks = checks, quotas = quotas, rest = packed:sub(position),
  }
end
