-- Runs jobs of one limit on one counter of one `kind`, which most calls are. ARGV is as for `main.lua`.

local JOB_BYTES = 74

local first, second, third = unpack(kind.parameters)
local counter = {
  key = false, recorded = false, hits = 0, period = 0, [first] = 0, [second] = 0, [third] = 0,
  stop_at = 0, used = 0, fraction = 0,
}
local replies, done = {}, 0
local now, room, room_fraction, if_fits, if_not
for index = 1, #ARGV do
  local argument, times = ARGV[index], 1
  if #argument < JOB_BYTES then
    times = tonumber(argument)
  else
    now, counter.hits, counter.period, counter[first], counter[second], counter[third],
      room, room_fraction, counter.stop_at, if_fits, if_not = struct.unpack('<dddddddddBB', argument)
    counter.recorded = now >= 0
    now = now >= 0 and now or server_time
  end
  for number = done + 1, done + times do
    counter.key = KEYS[number]
    kind.load(counter, now)
    local used = counter.used
    local charged = (used > room or used == room and counter.fraction > room_fraction) and if_not or if_fits
    replies[number] = pack('<ddddd', now, charged, kind.report(counter))
    if charged == 1 then
      kind.charge(counter, now)
    end
  end
  done = done + times
end
return replies
