-- All usage, in three keys that share a hash tag. ARGV is an operation's name and its arguments.
--
-- records  sorted set  the lines that `record.rs` describes, all with one score, so that a counter is a range.
-- writers  sorted set  each process, by the sequence of its last batch, which is a time in microseconds.
-- events   sorted set  `<percent> <record>`, by when a replica may next claim it, in seconds.

local records, writers, events = KEYS[1], KEYS[2], KEYS[3]
local MAX_HITS = 4503599627370496
local MAX_MARKS_BYTES = 1000
local WRITERS_KEPT_FOR = 30 * 86400 * 1000000
local LEASE_SECONDS = 10

local function hits(number)
  return text(math.max(0, math.min(number, MAX_HITS)))
end

-- The twin of `UsageDelta::add_to`. Returns the hits that there was no room for, and the number of new events.
local function add(key, delta, compared, max_records)
  local ends, start, next_end, rate, added, refused, moved_from, moved_to, latest, exact_start, thresholds =
    string.match(delta, '^(%d+) (%d+) (%d+) (%d+) (%S+) (%d+) (%d+) (%d+) (%d+) (%d) (.*)$')
  start, refused = tonumber(start), tonumber(refused)
  local known = call('ZREVRANGEBYLEX', records, '(' .. key .. latest .. '~', '(' .. key, 'LIMIT', 0, compared)
  local used, marks, same, first_start = 0, '', {}, nil
  for _, line in ipairs(known) do
    local its_end, its_start, its_used, its_refused, its_marks =
      string.match(line, '^(%d+) (%d+) %d+ %d+ (%d+) (%d+) (%S*)', #key + 1)
    local at = tonumber(its_end)
    if its_end == ends or tonumber(moved_from) < at and at < tonumber(moved_to) then
      same[#same + 1] = line
      used, refused, marks = used + tonumber(its_used), refused + tonumber(its_refused), marks .. its_marks
      first_start = math.min(first_start or math.huge, tonumber(its_start))
    elseif exact_start == '0' then
      start = math.max(start, at)
    end
  end
  if #same == 0 and call('ZCARD', records) >= (#known > 0 and 2 or 1) * max_records then
    return math.max(0, tonumber(added)), 0
  end

  used = used + tonumber(added)
  marks = #marks > MAX_MARKS_BYTES and '' or marks
  local reached = {}
  for percent, at in string.gmatch(thresholds, '(%d+):(%d+)') do
    local mark = rate .. ':' .. percent .. ','
    if used >= tonumber(at) and not string.find(',' .. marks, ',' .. mark, 1, true) then
      marks, reached[#reached + 1] = marks .. mark, percent
    end
  end
  local line = key .. table.concat({ ends, text(first_start or start), next_end, rate, hits(used), hits(refused), marks }, ' ')
  call('ZADD', records, 0, line)
  for _, old in ipairs(same) do
    if old ~= line then
      call('ZREM', records, old)
    end
  end
  for _, percent in ipairs(reached) do
    call('ZADD', events, 0, percent .. ' ' .. line)
  end
  return 0, #reached
end

local operations = {}

-- Then a key and a delta for each change.
function operations.add(writer, sequence, compared, max_records)
  local last = call('ZSCORE', writers, writer)
  if last and tonumber(last) >= tonumber(sequence) then
    return { 0, 0 }
  end
  -- The first write, so that a server that is full refuses the whole batch.
  call('ZADD', writers, sequence, writer)
  if not last then
    call('ZREMRANGEBYSCORE', writers, '-inf', text(tonumber(sequence) - WRITERS_KEPT_FOR))
  end
  local unmetered, made = 0, 0
  for index = 6, #ARGV, 2 do
    local left_out, reached = add(ARGV[index], ARGV[index + 1], compared, tonumber(max_records))
    unmetered, made = unmetered + left_out, made + reached
  end
  return { hits(unmetered), made }
end

function operations.read(after, before, most)
  return call('ZRANGEBYLEX', records, '(' .. after, '(' .. before, 'LIMIT', 0, most)
end

function operations.remove()
  for index = 2, #ARGV do
    call('ZREM', records, ARGV[index])
  end
  return 1
end

function operations.count()
  return call('ZCARD', records)
end

function operations.claim_events(most)
  local now = math.floor(server_micros() / 1000000)
  local due = call('ZRANGEBYSCORE', events, '-inf', text(now), 'LIMIT', 0, most)
  for _, event in ipairs(due) do
    call('ZADD', events, text(now + LEASE_SECONDS), event)
  end
  return due
end

function operations.finish_event(event)
  return call('ZREM', events, event)
end

return { run(operations) }
