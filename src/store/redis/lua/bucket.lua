-- A level is whole hits and a fraction, in 1/period of a hit. A string has a time and the level then.

local bucket = { parameters = { 'rate', 'highest', 'highest_fraction' }, is_bucket = true }
KINDS[5] = bucket

local function is_above(whole, fraction, other_whole, other_fraction)
  return whole > other_whole or whole == other_whole and fraction > other_fraction
end

local function capped(counter, whole, fraction)
  if is_above(whole, fraction, counter.highest, counter.highest_fraction) then
    return counter.highest, counter.highest_fraction
  end
  return whole, fraction
end

local function minus(counter, whole, fraction, less_whole, less_fraction)
  whole, fraction = whole - less_whole, fraction - less_fraction
  if fraction < 0 then
    whole, fraction = whole - 1, fraction + counter.period
  end
  if whole < 0 then
    return 0, 0
  end
  return whole, fraction
end

local function drained(counter, whole, fraction, micros)
  local rest = micros < counter.period and micros or fmod(micros, counter.period)
  local hits, hit_fraction = multiply_divide(rest, counter.rate, counter.period)
  -- Where this product is too large to be exact, it is also larger than any level.
  return minus(counter, whole, fraction, (micros - rest) / counter.period * counter.rate + hits, hit_fraction)
end

local function save_level(counter, now, whole, fraction)
  local value = whole + fraction > 0 and format('%d %d %d', counter.at, whole, fraction)
  save(counter, value, counter.at - now + (whole * counter.period + fraction) / max(counter.rate, 1))
end

-- `counter.stored` is the whole level, where a larger limit has left it above this one's highest.
function bucket.load(counter, now)
  local at, whole, fraction = match(values[counter.key] or '', '^(%d+) (%d+) (%d+)$')
  at, whole, fraction = (at or now) + 0, (whole or 0) + 0, (fraction or 0) + 0
  if at > now + MAX_LEAD and not counter.recorded then
    at, counter.at = now, now
    save_level(counter, now, whole, fraction)
  end
  counter.at, counter.stored = at > now and at or now, false
  if is_above(whole, fraction, counter.highest, counter.highest_fraction) then
    counter.stored = { drained(counter, whole, fraction, counter.at - at) }
    whole, fraction = counter.highest, counter.highest_fraction
  end
  counter.used, counter.fraction = drained(counter, whole, fraction, counter.at - at)
end

-- Saves a level that has risen. A larger limit's level stays, unless this one has room again.
local function save_risen(counter, now, whole, fraction)
  local stored = counter.stored
  if stored and is_above(stored[1], stored[2], whole, fraction) then
    local twice_whole, twice_fraction = minus(counter, 2 * whole + 1, 2 * fraction - counter.period, 0, 0)
    if whole + fraction == 0 or is_above(twice_whole, twice_fraction, counter.highest, counter.highest_fraction) then
      whole, fraction = stored[1], stored[2]
    end
  end
  save_level(counter, now, whole, fraction)
end

local function save_lowered(counter, now, less_whole, less_fraction)
  local level = counter.stored or { counter.used, counter.fraction }
  save_level(counter, now, minus(counter, level[1], level[2], less_whole, less_fraction))
end

function bucket.report(counter)
  return counter.at, counter.used, counter.fraction
end

function bucket.charge(counter, now)
  if counter.hits < 0 then
    return save_lowered(counter, now, -counter.hits, 0)
  end
  save_risen(counter, now, capped(counter, counter.used + counter.hits, counter.fraction))
end
