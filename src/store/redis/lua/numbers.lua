-- Exact arithmetic on doubles. Every value stays a whole number below 2^53.

local call, pack, format, match, fmod, floor, min, max =
  redis.call, struct.pack, string.format, string.match, math.fmod, math.floor, math.min, math.max

local MAX_HITS = 2 ^ 52
local SECOND = 1000000

-- `tostring` keeps 14 digits, and some servers write large arguments with an exponent. Lua 5.4 has no `%d` for a fraction.
local function text(number)
  return format('%d', number - number % 1)
end

-- For a number that many jobs of a run have, such as the time.
local texts = {}
local function shared_text(number)
  texts[number] = texts[number] or text(number)
  return texts[number]
end

-- The quotient and remainder of a × b / m, for a <= m < 2^49. Long multiplication in base 8 keeps
-- each step below 15 m.
local function multiply_divide(a, b, m)
  -- Lua 5.4 has integers too, and their product would wrap.
  local product = (a + 0.0) * b
  if product < 2 ^ 53 then
    local remainder = fmod(product, m)
    return (product - remainder) / m, remainder
  end
  local quotient, remainder = 0, 0
  for shift = 51, 0, -3 do
    local step = remainder * 8 + a * fmod(floor(b / 2 ^ shift), 8)
    remainder = fmod(step, m)
    quotient = quotient * 8 + (step - remainder) / m
  end
  return quotient, remainder
end

local function add_hits(count, hits)
  local sum = count + hits
  return sum < 0 and 0 or sum > MAX_HITS and MAX_HITS or sum
end
