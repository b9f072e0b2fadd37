-- The keys that hold a string. One command reads all of a run's, which costs less than one for each.

local KEYS_AT_ONCE = 1000

local values = {}
for first = 1, #KEYS, KEYS_AT_ONCE do
  local found = call('MGET', unpack(KEYS, first, min(first + KEYS_AT_ONCE - 1, #KEYS)))
  for index = 1, #found do
    values[KEYS[first + index - 1]] = found[index]
  end
end

-- Milliseconds to keep a key that matters for so many more microseconds: a second to spare, and a
-- century at most. A replay's time is not the server's, so its keys get a day.
local function time_to_live(counter, micros)
  return counter.recorded and '86400000' or text(min(max(micros, 0) / 1000 + 1000, 3e12))
end

-- Without `micros` the key never expires, which also keeps the `volatile` policies from evicting it.
local function save(counter, value, micros)
  values[counter.key] = value
  if value and not micros and not counter.recorded then
    call('SET', counter.key, value)
  elseif value then
    call('SET', counter.key, value, 'PX', time_to_live(counter, micros))
  else
    call('DEL', counter.key)
  end
end

-- Costs less, and keeps the time to live. The value must be no shorter than the one that is there.
local function overwrite(key, value)
  values[key] = value
  call('SETRANGE', key, '0', value)
end

-- A state that is dated further ahead than this was written while the clock was wrong, and is brought back to now.
-- Up to here it stands still instead, since the clocks of a master and its successor differ a little.
local MAX_LEAD = 60 * SECOND
