-- The twin of `algorithm/fair_shares.rs`, in a hash. The field `window` has the numbers below. A caller's id has
-- `<window's end> <demand> <used> <demand in the window before>`. `class:<n>` has this window's callers of that
-- class and their demand, so that dividing the next window never has to go through the callers.
--
-- Many calls of a run share a hash. So it is read once, and all its changes are written together at the end.

shares = {}

local MAX_CALLERS, POOL, HEADROOM_DIVISOR, MAX_DEMAND = 16384, '0000000000000000', 20, 2 ^ 36
-- After so many new callers, so many fields are looked at to remove callers who have left.
local TIDY_EVERY, TIDY_FIELDS = 16, 64

-- A window that has no callers, and is not divided, after its end.
local EMPTY_WINDOW = ' 0 0 0 0 0 0 4503599627370496 4503599627370496 4503599627370496 0 0 0'

-- The windows that this run has read, by their keys.
local windows = {}

local function quotient(a, b)
  return (a - fmod(a, b)) / b
end

-- A difference that stops at 0.
local function less(a, b)
  return a > b and a - b or 0
end

local function class_of(demand)
  local base = 0
  while demand >= 32 do
    base, demand = base + 16, (demand - demand % 2) / 2
  end
  return base + demand
end

-- The last six numbers of a window, which do not change while it lasts. Windows with room to spare have the same.
local allotments = {}
local function read_allotment(value)
  if not allotments[value] then
    local first_limited_class, level, share, spare, headroom, reserve = match(value, '(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')
    allotments[value] = {
      text = value, first_limited_class = first_limited_class + 0, level = level + 0, share = share + 0,
      spare = spare + 0, headroom = headroom + 0, reserve = reserve + 0,
    }
  end
  return allotments[value]
end

-- `changed` has the callers' fields that are still to be written. `joined` and `added_demand` have what each class gains.
local function read_window(value)
  local ends, callers, top_class, outside, used, used_modestly, used_of_spare, position =
    match(value, '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) ()')
  return {
    ends = ends + 0, callers = callers + 0, top_class = top_class + 0, outside = outside + 0, used = used + 0,
    used_modestly = used_modestly + 0, used_of_spare = used_of_spare + 0, allotment = read_allotment(value:sub(position)),
    stored = value, time_to_live = false, new_callers = 0, changed = {}, joined = {}, added_demand = {},
  }
end

local function write_window(window)
  return shared_text(window.ends) .. format(
    ' %d %d %d %d %d %d ', window.callers, window.top_class, window.outside, window.used, window.used_modestly, window.used_of_spare
  ) .. window.allotment.text
end

local function read_class(value)
  local callers, demand = match(value or '0 0', '^(%d+) (%d+)$')
  return callers + 0, demand + 0
end

-- The allotment of the window after `last`. It empties the classes.
local function divide(key, last, ceiling)
  local fields, held = {}, {}
  for class = 1, last.top_class do
    fields[class] = 'class:' .. text(class)
  end
  local capacity = max(ceiling - last.outside, 0)
  local rest, limited, first_limited_class = capacity, last.callers, MAX_HITS
  for class, value in ipairs(call('HMGET', key, unpack(fields))) do
    local callers, demand = read_class(value)
    held[#held + 1] = value and fields[class] or nil
    if callers > 0 and first_limited_class == MAX_HITS then
      if quotient(demand + callers - 1, callers) > quotient(rest, limited) then
        first_limited_class = class
      else
        rest, limited = rest - demand, limited - callers
      end
    end
  end
  call('HDEL', key, unpack(held))
  local level, share, spare, headroom = MAX_HITS, MAX_HITS, 0, 0
  if limited > 0 then
    level = quotient(rest, limited)
    share = last.callers > 1 and level - quotient(level, HEADROOM_DIVISOR) or level
    spare, headroom = rest - share * limited, (level - share) * limited
  end
  local reserve = min(last.used_modestly, capacity - rest)
  return read_allotment(format('%d %d %d %d %d %d', first_limited_class, level, share, spare, headroom, reserve))
end

local function remove_departed(key, before)
  local scan = call('HSCAN', key, call('HGET', key, 'cursor') or '0', 'COUNT', TIDY_FIELDS)
  local found, departed = scan[2], {}
  for index = 1, #found, 2 do
    if #found[index] == #POOL and match(found[index + 1], '^%d+') * SECOND < before then
      departed[#departed + 1] = found[index]
    end
  end
  call('HSET', key, 'cursor', scan[1])
  if #departed > 0 then
    call('HDEL', key, unpack(departed))
  end
end

-- Adds the fields of the classes that have changed, and their values, to `writes`.
local function add_classes(key, window, writes)
  local classes, fields = {}, {}
  for class in pairs(window.joined) do
    classes[#classes + 1], fields[#fields + 1] = class, 'class:' .. shared_text(class)
  end
  local stored = call('HMGET', key, unpack(fields))
  for index = 1, #classes do
    local class, callers, demand = classes[index], read_class(stored[index])
    writes[#writes + 1] = fields[index]
    writes[#writes + 1] = format('%d %d', callers + window.joined[class], add_hits(demand, window.added_demand[class]))
  end
end

-- A hash is made only for a caller.
local function save_window(key, window)
  local writes = { 'window', write_window(window) }
  for caller, value in pairs(window.changed) do
    writes[#writes + 1] = caller
    writes[#writes + 1] = value
  end
  if writes[3] then
    add_classes(key, window, writes)
  elseif not window.stored or window.stored == writes[2] then
    return
  end
  call('HSET', key, unpack(writes))
  if window.time_to_live then
    call('PEXPIRE', key, window.time_to_live)
  end
  if window.new_callers > 0 then
    local added = call('HINCRBY', key, 'added', shared_text(window.new_callers))
    for _ = 1, floor(added / TIDY_EVERY) - floor((added - window.new_callers) / TIDY_EVERY) do
      remove_departed(key, window.ends - window.period)
    end
  end
end

function shares.save_all()
  for key, window in pairs(windows) do
    save_window(key, window)
  end
end

-- Reads the counter's window, or starts it. Also returns the caller's field.
local function open_window(key, counter, now)
  local found = call('HMGET', key, 'window', counter.caller)
  local last = found[1] and read_window(found[1])
  if last and counter.ends <= last.ends then
    return last, found[2]
  end
  local window = read_window(text(counter.ends) .. EMPTY_WINDOW)
  window.stored, window.time_to_live = false, time_to_live(counter, counter.ends + counter.period - now)
  if last and last.callers > 0 and last.ends + counter.period == counter.ends then
    window.stored, window.allotment = last.stored, divide(key, last, counter.ceiling or 0)
    return window, found[2]
  elseif last then
    call('UNLINK', key)
  end
  return window, false
end

-- Sets the caller's `demand`, `used`, `previous` and `is_new` from its field.
local function read_caller(share, value, period)
  local ends, demand, used, previous = match(value or '', '^(%d+) (%d+) (%d+) (%d+)$')
  ends = (ends or 0) * SECOND
  share.demand, share.used, share.previous, share.is_new = 0, 0, 0, not value
  if ends == share.window.ends then
    share.demand, share.used, share.previous = demand + 0, used + 0, previous + 0
  elseif ends == share.window.ends - period then
    share.previous = demand + 0
  end
end

-- Sets and returns `counter.share`, which is its caller's. `counter` is a fixed window that has been loaded.
function shares.load(counter, now)
  local key, caller, share = counter.shares_key, counter.caller, counter.share or {}
  local window, value = windows[key], nil
  if window and window.ends == counter.ends then
    value = window.changed[caller] or call('HGET', key, caller)
  else
    if window then
      save_window(key, window)
    end
    window, value = open_window(key, counter, now)
    windows[key], window.period = window, counter.period
  end
  counter.share, share.window, share.caller, share.ceiling = share, window, caller, counter.ceiling or 0
  read_caller(share, value, counter.period)
  if share.demand == 0 and window.callers >= (share.previous > 0 and 2 or 1) * MAX_CALLERS then
    share.caller = POOL
    read_caller(share, window.changed[POOL] or call('HGET', key, POOL), counter.period)
  end
  share.modest = class_of(share.previous) < window.allotment.first_limited_class and share.previous or 0
  share.size = max(window.allotment.share, share.modest)
  return share
end

-- Sets `fits` and `left`.
function shares.check(share, counter, hits, now)
  local window, used, size = share.window, share.used, share.size
  local allotment = window.allotment
  window.outside = less(counter.used, window.used)
  local free, own = less(share.ceiling, counter.used), less(share.modest, used)
  local room = max(free - less(allotment.reserve, window.used_modestly + own), own < free and own or free)
  share.left = min(less(size, used), room)
  share.fits = hits <= 0 or hits <= room and (used == 0 or used + (hits - hits % 2) / 2 < size)
  if not share.fits and used <= allotment.level then
    local headroom = multiply_divide(min(less(window.ends, now), counter.period), allotment.headroom, counter.period)
    local above_share = min(less(used + hits, size), hits)
    share.fits = window.used_of_spare + above_share + headroom <= allotment.spare and hits + headroom <= room
  end
end

-- A caller with this demand joins its class, or with -1 leaves it.
local function join_class(window, demand, callers)
  if demand > 0 then
    local class = class_of(demand)
    window.joined[class] = (window.joined[class] or 0) + callers
    window.added_demand[class] = (window.added_demand[class] or 0) + callers * demand
    window.callers = window.callers + callers
    window.top_class = callers > 0 and class > window.top_class and class or window.top_class
  end
end

-- A sum, one of whose terms has changed.
local function changed(sum, from, to)
  return add_hits(sum > from and sum - from or 0, to)
end

-- Notes hits that were charged, or that were refused here. Negative hits are a refund.
function shares.note(share, hits, charged)
  local window, old, modest, size, demand, used = share.window, share.used, share.modest, share.size
  if hits < 0 then
    demand = less(share.demand, min(-hits, old))
    used = demand > 0 and less(old, -hits) or 0
  else
    demand = min(share.demand + hits, share.ceiling < MAX_DEMAND and MAX_DEMAND or share.ceiling + 1)
    used = charged and add_hits(old, hits) or old
  end
  if demand == share.demand and used == old then
    return
  end
  join_class(window, share.demand, -1)
  join_class(window, demand, 1)
  window.changed[share.caller] = shared_text(window.ends / SECOND) .. format(' %d %d %d', demand, used, share.previous)
  window.used = changed(window.used, old, used)
  window.used_modestly = changed(window.used_modestly, old < modest and old or modest, used < modest and used or modest)
  window.used_of_spare = changed(window.used_of_spare, less(old, size), less(used, size))
  window.new_callers = window.new_callers + (share.is_new and 1 or 0)
end
