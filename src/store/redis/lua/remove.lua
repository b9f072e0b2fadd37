-- Removes the first `count` keys, and returns how many there were. If the last argument is `held`, the last of them
-- has a window's reservations, as `reservations.lua` has them. Those stay, with a mark of 1, as far as one run can
-- afford to write them.
local function remove(count)
  if ARGV[#ARGV] ~= 'held' then
    return redis.call('UNLINK', unpack(KEYS, 1, count))
  end
  local held = KEYS[count]
  local members = redis.call('ZRANGEBYLEX', held, '-', '(~', 'LIMIT', math.max(redis.call('ZCARD', held) - 10000, 0), -1)
  local time_to_live = redis.call('PTTL', held)
  redis.call('UNLINK', held)
  for _, member in ipairs(members) do
    redis.call('ZADD', held, 0, (member:gsub('%d+$', '1')))
  end
  if time_to_live >= 0 then
    redis.call('PEXPIRE', held, time_to_live)
  end
  return redis.call('UNLINK', unpack(KEYS, 1, count - 1))
end
