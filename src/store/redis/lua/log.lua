-- A sorted set with an entry for each instant: the score is its time, and the member is
-- `<number of its first hit>:<hits>`. Numbering the hits gives the total from the two ends, and any
-- one hit by bisection. `max_logged` is how many hits are kept. `capacity` is 0 unless the replica wants to
-- know when more of it will remain. `wants_shape` is 1 if it wants the shape of the whole log.
--
-- Entries are added before others are removed: while a Cluster moves a slot, a script may not
-- touch a key again that it has emptied.

local sliding_log = { parameters = { 'max_logged', 'capacity', 'wants_shape' } }
KINDS[4] = sliding_log

-- Numbers wrap here, above any distance between two of them and low enough to add exactly.
local WRAP = 2 ^ 52 + 2 ^ 50

-- One run of the script may touch only so many entries. Old ones that are left wait for a later run.
local entries_left, refunded_entries_left = 2048, 4096
local MIN_ENTRIES, MAX_RENUMBERED, DETAIL_MARKS, MARK_BYTES = 8, 256, 32, 16
-- Reading or writing an entry costs about as much as removing this many.
local ENTRY_COST = 4

local function allow(entries, cost)
  entries = min(entries, max(floor(entries_left / cost), MIN_ENTRIES))
  entries_left = entries_left - entries * cost
  return entries
end

local function wrap(number)
  return number < 0 and number + WRAP or number >= WRAP and number - WRAP or number
end

local function parse_entry(member, score)
  local first, hits = match(member or '', '^(%d+):(%d+)$')
  return first and { member = member, at = score + 0, first = first + 0, hits = hits + 0 }
end

-- The newest entry has depth 1.
local function entry_at(counter, depth)
  local rank = depth == 1 and '-1' or text(-depth)
  local found = call('ZRANGE', counter.key, rank, rank, 'WITHSCORES')
  return parse_entry(found[1], found[2])
end

local function put_entry(counter, old, at, first, hits)
  if hits > 0 then
    call('ZADD', counter.key, shared_text(at), format('%d:%d', first, hits))
  end
  if old and (old.first ~= first or old.hits ~= hits) then
    call('ZREM', counter.key, old.member)
  end
end

-- The entry with the nth newest hit, its depth, and how many hits are newer than that entry.
local function find_hit(counter, nth)
  local shallow, deep = 1, min(nth, call('ZCARD', counter.key))
  -- This first guess is right when every entry is one hit.
  local depth = deep
  while true do
    local entry = entry_at(counter, depth)
    local newer = wrap(counter.next_hit - entry.first) - entry.hits
    if newer >= nth and depth > shallow then
      deep = depth - 1
    elseif newer + entry.hits < nth and depth < deep then
      shallow = depth + 1
    else
      return entry, depth, newer
    end
    depth = floor((shallow + deep) / 2)
  end
end

-- Whether all of them could be removed.
local function remove_oldest(counter, entries)
  local allowed = allow(entries, 1)
  if allowed > 0 then
    call('ZREMRANGEBYRANK', counter.key, 0, text(allowed - 1))
  end
  return allowed == entries
end

-- Keeps the newest `max_logged` of its hits, or as many as a larger limit had left, and sets its expiry.
local function trim(counter, now, total, newest_at)
  local kept = max(counter.max_logged, counter.used)
  if total > kept then
    local oldest, depth, newer = find_hit(counter, kept)
    counter.expired = false
    if remove_oldest(counter, call('ZCARD', counter.key) - depth) then
      put_entry(counter, oldest, oldest.at, wrap(counter.next_hit - kept), kept - newer)
    end
  end
  call('PEXPIRE', counter.key, time_to_live(counter, newest_at + counter.period - now, shared_text))
end

-- Joins the entries that lie ahead into one at `now`.
local function bring_back(counter, now, newest)
  local ahead = '(' .. text(now)
  local oldest = parse_entry(unpack(call('ZRANGEBYSCORE', counter.key, ahead, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)))
  put_entry(counter, nil, now, oldest.first, wrap(wrap(newest.first + newest.hits) - oldest.first))
  call('ZREMRANGEBYRANK', counter.key, text(-call('ZCOUNT', counter.key, ahead, '+inf')), -1)
end

-- `counter.expired` is the number of entries that have expired, or false if that is not known.
function sliding_log.load(counter, now)
  -- These two usually tell where the live entries begin.
  local start, cutoff = call('ZRANGE', counter.key, '0', '1', 'WITHSCORES'), now - counter.period
  local oldest = parse_entry(start[1], start[2])
  local newest = start[3] and entry_at(counter, 1) or oldest
  if newest and newest.at > now + MAX_LEAD and not counter.recorded then
    bring_back(counter, now, newest)
    return sliding_log.load(counter, now)
  end
  counter.newest, counter.used, counter.expired = newest, 0, false
  counter.next_hit = newest and wrap(newest.first + newest.hits) or 0
  if not newest or newest.at <= cutoff then
    return
  elseif oldest.at > cutoff then
    counter.expired = 0
  elseif start[4] + 0 > cutoff then
    counter.expired, oldest = 1, parse_entry(start[3], start[4])
  else
    oldest = parse_entry(unpack(call('ZRANGEBYSCORE', counter.key, '(' .. text(cutoff), '+inf', 'WITHSCORES', 'LIMIT', 0, 1)))
  end
  counter.used, counter.oldest = wrap(counter.next_hit - oldest.first), oldest
end

-- The nth newest hit and its time, or nothing if there is no such hit.
local function mark(counter, nth)
  if nth < 1 or nth > counter.used then
    return ''
  end
  local entry = nth == 1 and counter.newest or nth == counter.used and counter.oldest or find_hit(counter, nth)
  return pack('<dd', nth, entry.at)
end

-- The log may be long, so only the hits that the answer depends on are reported: the newest, the
-- newest that a refund leaves, and those that must expire before a refused call fits or more remains.
-- They follow the three numbers, of which the second counts them.
function sliding_log.report(counter, now)
  local marks = mark(counter, 1)
  if counter.hits < 0 then
    marks = marks .. mark(counter, 1 - counter.hits)
  end
  if counter.capacity > 0 then
    marks = marks .. mark(counter, min(counter.used, counter.capacity))
      .. mark(counter, min(counter.used, counter.capacity - counter.hits))
  end
  for index = 1, counter.exceeded and #counter.exceeded or 0 do
    local room = counter.exceeded[index]
    marks = marks .. mark(counter, room + 1) .. mark(counter, room + 1 - counter.hits)
  end
  -- A replica that sees this log for the first time needs its shape, in case it must go on without us.
  if counter.wants_shape == 1 and counter.used > 1 then
    local live = call('ZCOUNT', counter.key, '(' .. text(now - counter.period), '+inf')
    local count = allow(min(live, DETAIL_MARKS), ENTRY_COST)
    for index = 2, count do
      local entry = entry_at(counter, floor(live * (index - 1) / count) + 1)
      marks = marks .. pack('<dd', wrap(counter.next_hit - entry.first) - entry.hits + 1, entry.at)
    end
  end
  return counter.used, #marks / MARK_BYTES, 0, marks
end

local function refund(counter, hits)
  if hits >= counter.used then
    return call('UNLINK', counter.key)
  end
  local entry, depth, newer = find_hit(counter, hits + 1)
  local allowed = min(depth - 1, max(refunded_entries_left, MIN_ENTRIES))
  refunded_entries_left = refunded_entries_left - allowed
  if allowed > 0 then
    call('ZREMRANGEBYRANK', counter.key, text(-allowed), -1)
  end
  if allowed == depth - 1 then
    put_entry(counter, entry, entry.at, entry.first, entry.hits - (hits - newer))
  end
end

local function append(counter, now, hits)
  local kept = max(counter.max_logged, counter.used)
  local same_instant = counter.newest and counter.newest.at >= now and counter.newest or nil
  local at = same_instant and same_instant.at or now
  local together = min(hits + (same_instant and same_instant.hits or 0), kept)
  counter.next_hit = wrap(counter.next_hit + hits)
  put_entry(counter, same_instant, at, wrap(counter.next_hit - together), together)
  trim(counter, now, counter.used + hits, at)
end

function sliding_log.charge(counter, now)
  if counter.hits > 0 then
    append(counter, now, min(counter.hits, counter.max_logged, WRAP - 1 - counter.used))
  elseif counter.newest then
    refund(counter, -counter.hits)
    counter.newest = -counter.hits < counter.used and counter.newest
  end
end

function sliding_log.tidy(counter, now)
  if counter.newest and counter.expired ~= 0 then
    remove_oldest(counter, counter.expired or call('ZCOUNT', counter.key, '-inf', text(now - counter.period)))
  end
end

-- The entries after the one that was charged are numbered anew; there are only those of one round trip.
function sliding_log.undo(counter, _, at)
  local since = call('ZRANGEBYSCORE', counter.key, text(at), '+inf', 'WITHSCORES', 'LIMIT', 0, MAX_RENUMBERED + 1)
  local charged = parse_entry(since[1], since[2])
  if not charged or charged.at ~= at or #since > 2 * MAX_RENUMBERED then
    return
  end
  local hits = min(counter.hits, charged.hits)
  put_entry(counter, charged, at, charged.first, charged.hits - hits)
  for index = 3, #since, 2 do
    local later = parse_entry(since[index], since[index + 1])
    put_entry(counter, later, later.at, wrap(later.first - hits), later.hits)
  end
end

-- `numbers` are pairs of a time and its hits, oldest first. The entries from the first of those times on are
-- numbered anew. If there are too many, the new hits take the time of the oldest that can be.
function sliding_log.add(counter, now, numbers)
  local first = 1
  while numbers[first] and numbers[first] <= now - counter.period do
    first = first + 2
  end
  if not numbers[first] then
    return
  end
  local from, most = min(numbers[first], now), min(MAX_RENUMBERED, max(floor(entries_left / ENTRY_COST), 1))
  local later = call('ZREVRANGEBYSCORE', counter.key, '+inf', text(from), 'WITHSCORES', 'LIMIT', 0, text(most))
  allow(#later / 2, ENTRY_COST)
  local number, times, hits_at, stale = counter.next_hit, {}, {}, {}
  local function count(at, hits)
    at = text(at)
    times[#times + 1], hits_at[at] = not hits_at[at] and at or nil, (hits_at[at] or 0) + hits
  end
  for index = 1, #later, 2 do
    local entry = parse_entry(later[index], later[index + 1])
    number, stale[entry.member] = entry.first, true
    from = #later == 2 * most and entry.at or from
    count(entry.at, entry.hits)
  end
  local total = counter.used
  for index = first, #numbers, 2 do
    local hits = min(numbers[index + 1], WRAP - 1 - total)
    total = total + hits
    count(max(min(numbers[index], now), from), hits)
  end
  table.sort(times, function(a, b) return tonumber(a) < tonumber(b) end)
  local added, removed = {}, {}
  for _, at in ipairs(times) do
    local member = format('%d:%d', number, hits_at[at])
    added[#added + 1], added[#added + 2], stale[member], number = at, member, nil, wrap(number + hits_at[at])
  end
  for member in pairs(stale) do
    removed[#removed + 1] = member
  end
  call('ZADD', counter.key, unpack(added))
  if #removed > 0 then
    call('ZREM', counter.key, unpack(removed))
  end
  counter.next_hit = number
  trim(counter, now, total, tonumber(times[#times]))
end
