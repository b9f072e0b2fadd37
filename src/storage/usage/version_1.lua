-- Hands out version 1's records and events in batches. A batch keeps its writer and width until it has been moved, so
-- that whoever moves it again changes nothing.
--
-- records, events, writers  version 1's sorted sets.
-- moving                    list  the batch's writer, its width, and then its lines, each after `r` or `e`.

local records, events, writers, moving = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local moved, new_writer, width, most = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])

-- A replica of the last release needs its sequence while it runs.
local WRITERS_KEPT_FOR = 30 * 86400

local function take(source, kind, lines)
  for _, line in ipairs(lines) do
    call('RPUSH', moving, kind .. line)
    call('ZREM', source, line)
  end
end

if call('LINDEX', moving, 0) == moved then
  call('DEL', moving)
end
if call('EXISTS', moving) == 0 and call('EXISTS', records, events) > 0 then
  call('RPUSH', moving, new_writer, width)
  take(records, 'r', call('ZRANGE', records, 0, most - 1))
  -- An event is made from its record, and so comes last.
  if call('EXISTS', records) == 0 then
    take(events, 'e', call('ZRANGE', events, 0, most - 1))
  end
  call('EXPIRE', writers, WRITERS_KEPT_FOR)
end
return { call('LRANGE', moving, 0, -1) }
