-- A string: `<window's end in seconds> <hits>`.
local fixed_window = { parameters = WINDOW_PARAMETERS }
KINDS[2] = fixed_window

-- Only `unit: lifetime` has a longer period.
local MAX_PERIOD = 3650 * 86400 * SECOND

-- A calendar's count is kept for one more window, which may be 27 hours longer than its period, since an anchor
-- may yet extend its own.
local function save_window(counter, now, hits)
  local kept = counter.next_window_end > 0 and counter.period + 27 * 3600 * SECOND or 0
  local micros = counter.period <= MAX_PERIOD and counter.ends + kept - now
  save(counter, hits > 0 and format('%d %d', counter.ends / SECOND, hits), micros)
end

function fixed_window.load(counter, now)
  local prefix, hits = match(values[counter.key] or '', '^(%d+ )(%d+)$')
  local ends = (prefix or 0) * SECOND
  if now >= ends then
    counter.ends, counter.used, counter.prefix = window_end(counter, now), 0, false
  elseif lies_ahead(counter, ends, now) then
    counter.ends, counter.used, counter.prefix = window_end(counter, now), hits + 0, false
    save_window(counter, now, counter.used)
  else
    counter.ends, counter.used, counter.prefix = ends, hits + 0, prefix
  end
end

function fixed_window.report(counter)
  return counter.ends, counter.used, 0
end

-- Hits take the count no further than `stop_at`. A caller who is there already costs no write.
function fixed_window.charge(counter, now)
  local used = counter.used
  local hits = min(add_hits(used, counter.hits), max(counter.stop_at, used))
  if counter.prefix and hits > used then
    overwrite(counter.key, counter.prefix .. text(hits))
  elseif hits ~= used or counter.hits < 0 then
    save_window(counter, now, hits)
  end
end

function fixed_window.undo(counter, now, ends)
  if counter.ends == ends then
    counter.hits = -counter.hits
    counter.kind.charge(counter, now)
  end
end

function fixed_window.add(counter, now, numbers)
  if counter.ends == numbers[1] and numbers[2] > 0 then
    counter.hits = numbers[2]
    counter.kind.charge(counter, now)
  end
end
