-- Extends `main.lua` to the jobs that are no usual call.

local RECEIPT_SECONDS = 3600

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

OPERATIONS[2], OPERATIONS[3], OPERATIONS[4], OPERATIONS[5] = undo, probe, check_and_charge_once, write_back
