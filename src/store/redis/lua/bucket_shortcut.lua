-- The usual case of `single.lua` on a bucket, for a run with one key, as nearly all on shards are. It comes before
-- any function is built, which would be a fifth of such a run. Every other case falls through, with nothing written.

if not KEYS[2] then
  local call, format = redis.call, string.format
  local now, hits, period, rate, highest, _, room, room_fraction, _, if_fits, if_not =
    struct.unpack('<dddddddddBB', ARGV[1])
  local is_recorded = now >= 0
  if not is_recorded then
    local clock = call('TIME')
    now = clock[1] * 1000000 + clock[2]
  end
  local at, whole, fraction = string.match(call('MGET', KEYS[1])[1] or '', '^(%d+) (%d+) (%d+)$')
  at, whole, fraction = (at or now) + 0, (whole or 0) + 0, (fraction or 0) + 0
  local drain = (now - at) * rate
  if hits >= 0 and whole + hits < highest and rate > 0 and drain >= 0 and drain < 2 ^ 53 then
    local rest = math.fmod(drain, period)
    whole, fraction = whole - (drain - rest) / period, fraction - rest
    if fraction < 0 then
      whole, fraction = whole - 1, fraction + period
    end
    if whole < 0 then
      whole, fraction = 0, 0
    end
    local charged = (whole > room or whole == room and fraction > room_fraction) and if_not or if_fits
    if charged == 1 then
      local millis = is_recorded and 86400000 or math.min(((whole + hits) * period + fraction) / rate / 1000 + 1000, 3e12)
      call('SET', KEYS[1], format('%d %d %d', now, whole + hits, fraction), 'PX', format('%d', math.floor(millis)))
    end
    return { struct.pack('<ddddd', now, charged, now, whole, fraction) }
  end
end
