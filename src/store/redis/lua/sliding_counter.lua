-- A string: `<window's end in seconds> <its hits> <hits of the window before>`.
local sliding_counter = { parameters = WINDOW_PARAMETERS }
KINDS[3] = sliding_counter

local function save_windows(counter, now, current, previous)
  local value = current + previous > 0 and format('%d %d %d', counter.ends / SECOND, current, previous)
  save(counter, value, counter.ends + counter.period - now)
end

function sliding_counter.load(counter, now)
  local period = counter.period
  local ends, current, previous = match(values[counter.key] or '', '^(%d+) (%d+) (%d+)$')
  ends, current, previous = (ends or 0) * SECOND, tonumber(current) or 0, tonumber(previous) or 0
  if now >= ends then
    ends, current, previous = window_end(counter, now), 0, now - ends < period and current or 0
  elseif lies_ahead(counter, ends, now) then
    ends, current, previous = window_end(counter, now), add_hits(current, previous), 0
    counter.ends = ends
    save_windows(counter, now, current, previous)
  end
  counter.ends, counter.current, counter.previous = ends, current, previous
  counter.used = current + multiply_divide(min(ends - now, period), previous, period)
end

function sliding_counter.report(counter)
  return counter.ends, counter.current, counter.previous
end

function sliding_counter.charge(counter, now)
  save_windows(counter, now, add_hits(counter.current, counter.hits), counter.previous)
end

function sliding_counter.undo(counter, now, ends)
  if counter.ends == ends then
    save_windows(counter, now, add_hits(counter.current, -counter.hits), counter.previous)
  elseif counter.ends == ends + counter.period then
    save_windows(counter, now, counter.current, add_hits(counter.previous, -counter.hits))
  end
end

function sliding_counter.add(counter, now, numbers)
  local ends, current, previous = numbers[1], numbers[2], numbers[3]
  if counter.ends == ends + counter.period then
    ends, current, previous = counter.ends, 0, current
  end
  if counter.ends == ends and current + previous > 0 then
    save_windows(counter, now, add_hits(counter.current, current), add_hits(counter.previous, previous))
  end
end
