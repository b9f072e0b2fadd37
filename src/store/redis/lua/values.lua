-- The keys that hold a string. One command reads all of a run's, which costs less than one for each.

local KEYS_AT_ONCE = 1000

local values = {}
for first = 1, #KEYS, KEYS_AT_ONCE do
  local found = call('MGET', unpack(KEYS, first, min(first + KEYS_AT_ONCE - 1, #KEYS)))
  for index = 1, #found do
    values[KEYS[first + index - 1]] = found[index]
  end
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
