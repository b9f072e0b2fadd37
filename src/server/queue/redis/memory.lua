-- The queue takes at most half of the memory that other data leaves, so that counters always have room.
--
-- Where INFO is not allowed, only a refused write tells how large the server is. So the queue holds as
-- much padding as it has data. When the server is full it gives the padding up, and keeps to its size.

local BYTES_PER_CALL = 600
local PADDING_BYTES, MAX_PADDINGS, PADDINGS_PER_RUN = 32768, 1024, 16
local CEILING_TIME = 300000
-- A server that evicts is often full for good. The queue may have one part in so many of it.
local PARTS_IF_EVICTING = 20

local function queue_bytes()
  local count = call('ZCARD', order) + call('ZCARD', dead)
  return number_in('bytes') + math.max(0, number_in('dead_bytes')) + count * BYTES_PER_CALL
end

-- Redis refuses a script for lack of memory only if its first write could add data.
local function write_even_if_full()
  call('HDEL', calls, '')
end

-- This must be the script's first write.
local function is_full()
  local reply = redis.pcall('HSETNX', calls, 'sequence', 0)
  local full = type(reply) == 'table' and string.find(reply.err or '', 'OOM') ~= nil
  if full and call('UNLINK', reserve) == 1 then
    call('HSET', calls, 'ceiling', text(queue_bytes()), 'ceiling_until', text(now + CEILING_TIME))
  end
  return full
end

local function paddings_for(bytes)
  return math.min(MAX_PADDINGS, math.floor(bytes / PADDING_BYTES))
end

local function trim_reserve()
  local paddings = call('LLEN', reserve)
  local excess = paddings > 0 and paddings - paddings_for(queue_bytes()) or 0
  -- One is spare, so that a queue that keeps its size does not write padding over and over.
  if excess > 1 then
    call('LTRIM', reserve, text(math.min(excess, PADDINGS_PER_RUN * 4)), -1)
  end
end

-- Whether the reserve is now large enough, and whether it has grown.
local function grow_reserve(bytes, size)
  local missing = paddings_for(bytes) - call('LLEN', reserve)
  if missing <= 0 then
    return true, false
  end
  local most = PADDINGS_PER_RUN + paddings_for(size)
  local padding = string.rep(string.rep(' ', 128), math.floor(PADDING_BYTES / 128))
  for _ = 1, math.min(missing, most) do
    call('RPUSH', reserve, padding)
  end
  return missing <= most, true
end

-- Nothing if the server does not say.
local function allowed_bytes()
  local info = redis.pcall('INFO', 'memory')
  local function figure(name)
    return type(info) == 'string' and tonumber(string.match(info, '\n' .. name .. ':(%d+)') or '')
  end
  local used, limit = figure('used_memory'), figure('maxmemory')
  if not used or not limit then
    return nil
  elseif limit == 0 then
    return math.huge
  end
  local evicts = not string.find(info, 'maxmemory_policy:noeviction', 1, true)
  return math.max(limit - used, evicts and limit / PARTS_IF_EVICTING or 0)
end

-- Whether a record of this size may be added, and whether the reserve has grown for it.
local function has_memory_for(size)
  if is_full() then
    return false, false
  end
  local bytes, allowed = queue_bytes() + size + BYTES_PER_CALL, allowed_bytes()
  if allowed then
    call('UNLINK', reserve)
    return bytes <= allowed, false
  elseif now < number_in('ceiling_until') then
    return bytes <= number_in('ceiling'), false
  end
  return grow_reserve(bytes, size)
end

