-- The replicas' summaries, in keys that share a hash tag. ARGV is an operation's name and its arguments.
-- Times are in milliseconds. Each key expires an hour after it was last written.
--
-- replicas      hash  <id>: `<time> <version> <heartbeat>`. members.rs has the heartbeat's JSON.
-- summary:<id>  hash  <name>: a section, as section.rs packs it.
--
-- `replicas` is always the first key. A proxy that ignores hash tags picks the shard by that one.

-- A replica that was heard from more lately never gives up its place.
local SAFE_FOR = 30000

local function now()
  return math.floor(server_micros() / 1000)
end

-- Removes the replicas that are long gone and, if there are still too many, the one silent for longest.
-- Returns whether the newcomer has a place.
local function make_room(replicas, newcomer, time, kept_for, most)
  local all, oldest, oldest_time = call('HGETALL', replicas), newcomer, time - SAFE_FOR
  for index = 1, #all, 2 do
    local heard = tonumber(string.match(all[index + 1], '^%d+') or 0)
    if heard < time - kept_for then
      call('HDEL', replicas, all[index])
    elseif heard < oldest_time then
      oldest, oldest_time = all[index], heard
    end
  end
  if call('HLEN', replicas) <= most then
    return true
  end
  call('HDEL', replicas, oldest)
  return oldest ~= newcomer
end

local operations = {}

-- Then the name and the bytes of each section that has changed. Returns how many sections are held, or 0 if
-- the fleet is full. The first write is one that a full server refuses.
function operations.publish(id, heartbeat, kept_for, most)
  local replicas, summary, time = KEYS[1], KEYS[2], now()
  local is_new = call('HSET', replicas, id, text(time) .. ' ' .. heartbeat) == 1
  call('PEXPIRE', replicas, kept_for)
  if is_new and not make_room(replicas, id, time, tonumber(kept_for), tonumber(most)) then
    return 0
  end
  for index = 6, #ARGV, 2 do
    call('HSET', summary, ARGV[index], ARGV[index + 1])
  end
  call('PEXPIRE', summary, kept_for)
  return call('HLEN', summary)
end

function operations.list()
  return { text(now()), call('HGETALL', KEYS[1]) }
end

function operations.read(name)
  return call('HGET', KEYS[2], name) or ''
end

return { run(operations) }
