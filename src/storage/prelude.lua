-- What every script but the counters' begins with.

local call = redis.call
local unpack = table.unpack or unpack

-- A whole number in digits. Lua itself would write a large one with an exponent, and a negated 0 with a sign.
local function text(number)
  return string.format('%.0f', math.floor(number) + 0)
end

-- The server's time, in microseconds.
local function server_micros()
  local time = call('TIME')
  return tonumber(time[1]) * 1000000 + tonumber(time[2])
end

-- Runs the operation that ARGV[1] names. It gets the next few arguments, and reads a longer list from ARGV.
local function run(operations)
  return operations[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, 16)))
end

