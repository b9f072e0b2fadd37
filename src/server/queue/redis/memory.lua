-- The queue takes at most half of the memory that other data leaves, so that counters always have room.
--
-- Where INFO is not allowed, only a refused write tells how large the server is. The queue then takes no
-- more calls for a while, unless it has shrunk to half of its size.

local BYTES_PER_CALL = 600
local CEILING_TIME = 300000
-- A server that evicts is often full for good. The queue may have one part in so many of it.
local PARTS_IF_EVICTING = 20

local function queue_bytes()
  local count = call('ZCARD', order) + call('ZCARD', dead)
  return number_in('bytes') + math.max(0, number_in('dead_bytes')) + count * BYTES_PER_CALL
end

-- Redis refuses a script for lack of memory only if its first write could add data, and this one frees some.
local function write_even_if_full()
  call('UNLINK', padding)
end

-- This must be the script's first write.
local function is_full()
  local reply = redis.pcall('HSETNX', calls, 'sequence', 0)
  return type(reply) == 'table' and string.find(reply.err or '', 'OOM') ~= nil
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

local function has_ceiling()
  return now < number_in('ceiling_until')
end

-- Whether a record of this size may be added.
local function has_memory_for(size)
  if is_full() then
    write_even_if_full()
    if not has_ceiling() then
      call('HSET', calls, 'ceiling', text(queue_bytes() / 2), 'ceiling_until', text(now + CEILING_TIME))
    end
    return false
  end
  local allowed = allowed_bytes() or has_ceiling() and number_in('ceiling') or math.huge
  return queue_bytes() + size + BYTES_PER_CALL <= allowed
end

