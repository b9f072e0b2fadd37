-- The caller bounds the ids and counters of one run, and these bound the rest.
local MAX_REPLY_BYTES, MAX_PUSHED_OUT = 262144, 50

local FIRST, BEHIND, COUNTER_FULL, FULL, LATE, NO_MEMORY = 0, 1, 2, 3, 4, 5

local function end_queue(counter)
  call('ZREM', due, counter)
  call('HDEL', calls, 'lease:' .. counter)
end

local function room_for(counter, size, per_counter, most_calls, most_bytes)
  local length = length_of(counter)
  if length >= tonumber(per_counter) then
    return COUNTER_FULL
  elseif call('ZCARD', order) >= tonumber(most_calls) or number_in('bytes') + size > tonumber(most_bytes) then
    return FULL
  end
  return length == 0 and FIRST or BEHIND
end

local function append(counter, id, size)
  local place = place_of(counter, call('HINCRBY', calls, 'sequence', 1), id)
  call('HSET', calls, id .. ':place', place)
  call('HINCRBY', calls, 'bytes', text(size))
  call('ZADD', order, 0, place)
  call('ZADD', ages, text(now), id)
  call('ZADD', due, 'NX', text(now), counter)
end

-- Lets a replica tell a call that a new master never got from one that has been delivered.
local function give_receipt(id, kept_for)
  call('ZREMRANGEBYSCORE', receipts, '-inf', text(now - kept_for))
  call('ZADD', receipts, text(now), id)
  call('PEXPIRE', receipts, kept_for)
end

local function count_bytes(field, sign, id)
  call('HINCRBY', calls, field, text(sign * call('HSTRLEN', calls, id)))
end

-- False if it was not waiting there.
local function take_out(place, id)
  if call('ZREM', order, place) == 0 then
    return false
  end
  call('ZREM', ages, id)
  count_bytes('bytes', -1, id)
  if length_of(counter_of(place)) == 0 then
    end_queue(counter_of(place))
  end
  return true
end

-- False if it was no dead letter.
local function take_out_dead(id)
  if call('ZREM', dead, id) == 0 then
    return false
  end
  count_bytes('dead_bytes', -1, id)
  return true
end

local function erase(id)
  call('HDEL', calls, id, id .. ':place', id .. ':paid', id .. ':attempts', id .. ':cause')
end

local function note_progress(id, paid, attempts)
  call('HSET', calls, id .. ':paid', paid, id .. ':attempts', attempts)
end

-- Makes a row of each item, until the records, which come first in a row, are too large together.
local function rows_of(items, row_of)
  local rows, bytes = {}, 0
  for _, item in ipairs(items) do
    local row = row_of(item)
    rows[#rows + 1] = row
    bytes = bytes + (row and #row[1] or 0)
    if bytes >= MAX_REPLY_BYTES then
      break
    end
  end
  return rows
end

local function waiting_row(place)
  local sequence, id = string.match(place, ' (%d+) (%S+)$')
  local record, paid, attempts = unpack(call('HMGET', calls, id, id .. ':paid', id .. ':attempts'))
  return { record or '', counter_of(place), id, tonumber(sequence), age_of(id), paid or 0, attempts or 0 }
end

local reads, writes = {}, {}

function reads.backlogs(...)
  local backlogs = {}
  for index, counter in ipairs({ ... }) do
    local due_at = call('ZSCORE', due, counter)
    local place = due_at and first_place_of(counter)
    backlogs[index] = false
    if place then
      local _, pace, waits_for_room = lease_of(counter)
      local paid, overdue = number_in(id_of(place) .. ':paid'), math.max(0, now - tonumber(due_at))
      backlogs[index] = { length_of(counter), paid, pace, waits_for_room, overdue }
    end
  end
  return backlogs
end

function reads.waiting_calls(skip, most, counter)
  local before = counter and call('ZLEXCOUNT', order, '-', '(' .. counter .. ' ') or 0
  local total = counter and length_of(counter) or call('ZCARD', order)
  local first, last = tonumber(skip), math.min(total, skip + most) - 1
  local places = first <= last and call('ZRANGE', order, text(before + first), text(before + last)) or {}
  return { total, rows_of(places, waiting_row) }
end

function reads.waiting_from(counter, sequence, most)
  local from = '[' .. place_of(counter, sequence, '')
  return rows_of(call('ZRANGEBYLEX', order, from, '+', 'LIMIT', 0, most), waiting_row)
end

function reads.record(id)
  return call('HGET', calls, id) or ''
end

function reads.oldest_ids(most, counter)
  if not counter then
    return call('ZRANGE', ages, 0, text(most - 1))
  end
  local from, to = range_of(counter)
  local ids = call('ZRANGEBYLEX', order, from, to, 'LIMIT', 0, most)
  for index, place in ipairs(ids) do
    ids[index] = id_of(place)
  end
  return ids
end

function reads.dead_ids(skip, most)
  return call('ZRANGE', dead, skip, text(skip + most - 1))
end

function reads.dead_letters(skip, most)
  return rows_of(reads.dead_ids(skip, most), function(id)
    local record, cause, attempts = unpack(call('HMGET', calls, id, id .. ':cause', id .. ':attempts'))
    return { record or '', id, cause or '', attempts or 0, tonumber(call('ZSCORE', dead, id)) }
  end)
end

-- It counts as a write because it keeps the keys alive.
function writes.stats()
  local oldest_age = math.max(0, now - (lowest_score(ages) or now))
  return { call('ZCARD', order), call('ZCARD', due), oldest_age, call('ZCARD', dead) }
end

function writes.push(counter, id, record, not_after, receipt_time, ...)
  local outcome = now > tonumber(not_after) and LATE or room_for(counter, #record, ...)
  if outcome > BEHIND then
    return outcome
  end
  if not has_memory_for(#record) then
    return NO_MEMORY
  end
  append(counter, id, #record)
  call('HSET', calls, id, record)
  if receipt_time ~= '0' then
    give_receipt(id, receipt_time)
  end
  return outcome
end

-- Then a counter, an id and a record for each call. They were acknowledged, so no bound keeps them out.
function writes.restore(receipt_time)
  local restored = 0
  for index = 4, #ARGV, 3 do
    local counter, id, record = unpack(ARGV, index, index + 2)
    if not call('ZSCORE', receipts, id) and call('HEXISTS', calls, id) == 0 then
      append(counter, id, #record)
      call('HSET', calls, id, record)
      give_receipt(id, receipt_time)
      restored = restored + 1
    end
  end
  return restored
end

function writes.withdraw(...)
  local withdrawn = 0
  for _, id in ipairs({ ... }) do
    local place = call('HGET', calls, id .. ':place')
    local counter = place and counter_of(place)
    -- The next call need not sit out this one's pause.
    if place and first_place_of(counter) == place and lease_of(counter) == NO_TOKEN then
      call('ZADD', due, text(now), counter)
    end
    if place and take_out(place, id) then
      erase(id)
      withdrawn = withdrawn + 1
    end
  end
  return withdrawn
end

function writes.claim(most, token, lease)
  local claims = rows_of(call('ZRANGEBYSCORE', due, '-inf', text(now), 'LIMIT', 0, most), function(counter)
    local place = first_place_of(counter)
    if not place then
      end_queue(counter)
      return nil
    end
    local sequence, id = string.match(place, ' (%d+) (%S+)$')
    local record, paid, attempts = unpack(call('HMGET', calls, id, id .. ':paid', id .. ':attempts'))
    local _, pace, waits_for_room = lease_of(counter)
    local overdue = now - tonumber(call('ZSCORE', due, counter))
    set_lease(counter, token, pace, waits_for_room)
    call('ZADD', due, text(now + lease), counter)
    return {
      record or '', counter, id, tonumber(sequence), age_of(id), paid or 0, attempts or 0, pace, waits_for_room, overdue,
    }
  end)
  local next_due = lowest_score(due)
  return { claims, next_due and math.max(0, next_due - now) or false }
end

-- `wait` is in microseconds. Unless `keep` is 1, the queue is given back.
function writes.save(counter, sequence, id, token, paid, attempts, pace, waits_for_room, wait, keep)
  if lease_of(counter) ~= token then
    return 0
  end
  local waiting = call('ZSCORE', order, place_of(counter, sequence, id))
  if waiting then
    note_progress(id, paid, attempts)
  end
  set_lease(counter, waiting and keep == '1' and token or NO_TOKEN, pace, waits_for_room)
  call('ZADD', due, text(waiting and math.ceil((micros + wait) / 1000) or now), counter)
  return waiting and 1 or 0
end

function writes.finish(counter, sequence, id, token, paid, attempts, pace, waits_for_room, most_dead, cause)
  local was_waiting = take_out(place_of(counter, sequence, id), id)
  if lease_of(counter) == token then
    set_lease(counter, NO_TOKEN, pace, waits_for_room)
    call('ZADD', due, text(now), counter)
  end
  if not was_waiting then
    return 0
  elseif not cause then
    erase(id)
    return 0
  end
  note_progress(id, paid, attempts)
  call('HSET', calls, id .. ':cause', cause)
  call('ZADD', dead, text(micros), id)
  count_bytes('dead_bytes', 1, id)
  local excess = math.min(MAX_PUSHED_OUT, call('ZCARD', dead) - tonumber(most_dead))
  return excess > 0 and writes.discard(unpack(reads.dead_ids(0, excess))) or 0
end

function writes.requeue(per_counter, most_calls, most_bytes, ...)
  local requeued, no_room = 0, 0
  for _, id in ipairs({ ... }) do
    local place = call('ZSCORE', dead, id) and call('HGET', calls, id .. ':place')
    local size = call('HSTRLEN', calls, id)
    if place and room_for(counter_of(place), size, per_counter, most_calls, most_bytes) <= BEHIND then
      append(counter_of(place), id, size)
      take_out_dead(id)
      call('HDEL', calls, id .. ':attempts', id .. ':cause')
      requeued = requeued + 1
    elseif place then
      no_room = no_room + 1
    end
  end
  return { requeued, no_room }
end

function writes.discard(...)
  local discarded = 0
  for _, id in ipairs({ ... }) do
    if take_out_dead(id) then
      erase(id)
      discarded = discarded + 1
    end
  end
  return discarded
end

local operation = ARGV[1]
if reads[operation] then
  return { reads[operation](unpack(ARGV, 3)) }
end
-- Only a push adds much. All else must work on a full server, or the queue could never shrink.
if operation ~= 'push' then
  write_even_if_full()
end
local reply = writes[operation](unpack(ARGV, 3))
if call('EXISTS', order, dead) == 0 then
  call('UNLINK', calls, due, ages)
elseif operation ~= 'claim' or #reply[1] > 0 then
  if call('EXISTS', dead) == 0 then
    call('HDEL', calls, 'dead_bytes')
  end
  for _, key in ipairs({ calls, order, due, ages, dead }) do
    call('PEXPIRE', key, ARGV[2])
  end
end
return { reply }
