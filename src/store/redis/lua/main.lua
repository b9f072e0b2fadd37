-- Each ARGV is a job packed by `counters.rs`, or how many more of the last one follow. A job takes the
-- next of KEYS, and adds an item to the reply. Only what must be atomic is done here; the answer is
-- worked out from what is reported.

local KINDS = { go_count, fixed_window, sliding_counter, sliding_log, bucket, movable_window }
local HEADER_BYTES = 21
local ORDINARY = 1
local RECEIPT_SECONDS = 3600

local clock = call('TIME')
local server_time = clock[1] * SECOND + clock[2]
local keys, keys_taken = KEYS, 0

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
      policy = floor(policy / 4)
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
  if #counters == 1 then
    return conclude(counters[1], admitted, now), admitted
  end
  local reports = {}
  for index = 1, #counters do
    reports[index] = conclude(counters[index], admitted, now)
  end
  return table.concat(reports), admitted
end

-- Runs alone, and its last key is the receipt: the id of the last call that was admitted this way.
local function check_and_charge_once(job)
  local id, receipt = job.rest, keys[#keys]
  if values[receipt] == id then
    return 0
  end
  -- A full Redis lets a script through if its first write cannot add data, and a queue must always drain.
  call('EXPIRE', receipt, RECEIPT_SECONDS)
  local reply, admitted = check_and_charge(job)
  if admitted then
    call('SET', receipt, id, 'EX', RECEIPT_SECONDS)
  end
  return reply
end

-- Takes back a charge. Runs alone.
local function undo(job)
  local counter = job.counters[1]
  load(counter, job.now)
  counter.kind.undo(counter, job.now, struct.unpack('<ddd', job.rest))
  return 1
end

-- `counter.hits` is a refund, which applies first. The rest of the job is two times and the kind's own numbers.
-- Returns 1, and does nothing, if the hits belong to a window that has not begun by this server's clock.
local function write_back(job)
  local counter, now, numbers = job.counters[1], job.now, {}
  local kind, refund = counter.kind, counter.hits
  local not_before, refund_until, position = struct.unpack('<dd', job.rest)
  while position < #job.rest do
    numbers[#numbers + 1], position = struct.unpack('<d', job.rest, position)
  end
  load(counter, now)
  if now < not_before then
    return 1
  end
  if refund < 0 and now < refund_until then
    kind.charge(counter, now)
    kind.load(counter, now)
  end
  kind.add(counter, now, numbers)
  kind.load(counter, now)
  counter.hits = 0
  local report = conclude(counter, false, now)
  -- The next job may have the same arguments, and so this same table.
  counter.hits = refund
  return report
end

-- Runs alone. Shows that this server takes our writes, and what time it has.
local function probe()
  call('SET', keys[1], '', 'PX', '1000')
  call('DEL', keys[1])
  return server_time
end

local OPERATIONS = { check_and_charge, undo, probe, check_and_charge_once, write_back }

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
      key = false, used = 0, fraction = 0, if_admitted = false, if_refused = false, exceeded = false,
    }, after
    if kind == movable_window then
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
    run = OPERATIONS[operation], now = recorded and time or server_time,
    counters = counters, checks = checks, quotas = quotas, rest = packed:sub(position),
  }
end
