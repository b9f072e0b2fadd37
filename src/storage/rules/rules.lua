-- The last good rules, in two keys that share a hash tag. ARGV is an operation's name and its arguments.
-- Times are in microseconds, by the server's clock. Replicas give and get ages, so that their own clocks may differ.
--
-- index    hash  <name>: `<digest> <when it was loaded> <when a replica last had it in force>`
-- records  hash  <name>: a record, as record.rs packs it

local DAY = 86400 * 1000000

-- Rules that no replica has had in force for this long are forgotten, and so the keys expire too.
local UNUSED_FOR = 30 * DAY

local index, records = KEYS[1], KEYS[2]

local function parse(entry)
  local digest, loaded, used = string.match(entry or '', '^(%d+) (%d+) (%d+)')
  return digest and { digest = digest, loaded = tonumber(loaded), used = tonumber(used) }
end

local function note(name, digest, loaded, now)
  call('HSET', index, name, digest .. ' ' .. text(loaded) .. ' ' .. text(now))
  call('PEXPIRE', index, text(UNUSED_FOR / 1000))
  call('PEXPIRE', records, text(UNUSED_FOR / 1000))
end

-- Whether a replica's record is to take the place of the stored one. A time still to come is a wrong clock's.
local function is_wanted(name, stored, digest, loaded, now)
  if not stored or call('HEXISTS', records, name) == 0 then
    return true
  end
  return stored.digest ~= digest and (loaded > stored.loaded or stored.loaded > now)
end

local operations = {}

function operations.remove(name)
  call('HDEL', index, name)
  return call('HDEL', records, name)
end

-- Then the name, the digest and the age of each record in force. Returns the names of those to write.
function operations.compare()
  local now, wanted, is_used = server_micros(), {}, {}
  for at = 2, #ARGV, 3 do
    local name, digest = ARGV[at], ARGV[at + 1]
    local stored = parse(call('HGET', index, name))
    is_used[name] = true
    if is_wanted(name, stored, digest, now - tonumber(ARGV[at + 2]), now) then
      wanted[#wanted + 1] = name
    elseif stored.used < now - DAY then
      note(name, stored.digest, stored.loaded, now)
    end
  end
  local all = call('HGETALL', index)
  for at = 1, #all, 2 do
    local stored = parse(all[at + 1])
    if not is_used[all[at]] and stored and stored.used < now - UNUSED_FOR then
      operations.remove(all[at])
    end
  end
  return wanted
end

function operations.write(name, digest, age, packed)
  local now = server_micros()
  local loaded = math.max(now - tonumber(age), 0)
  if is_wanted(name, parse(call('HGET', index, name)), digest, loaded, now) then
    call('HSET', records, name, packed)
    note(name, digest, loaded, now)
  end
  return 0
end

-- Returns the name and the age of each record.
function operations.list()
  local now, all = server_micros(), call('HGETALL', index)
  for at = 2, #all, 2 do
    local stored = parse(all[at])
    all[at] = text(math.max(now - (stored and stored.loaded or 0), 0))
  end
  return all
end

function operations.read(name)
  return call('HGET', records, name) or ''
end

return { run(operations) }
