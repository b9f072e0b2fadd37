-- Where windows end.

local WINDOW_PARAMETERS = { 'window_start', 'window_end', 'next_window_end' }

-- The end of the window that `now` is in.
local function window_end(counter, now)
  -- The replica works out a calendar's windows, and sends the three ends nearest to now. For others they are 0.
  if now < counter.next_window_end then
    return now < counter.window_start and counter.window_start
      or now < counter.window_end and counter.window_end
      or counter.next_window_end
  end
  return now - fmod(now, counter.period) + counter.period
end

-- Whether the window with this end is far from having begun.
local function lies_ahead(counter, ends, now)
  if counter.next_window_end == 0 then
    return ends - counter.period > now + MAX_LEAD and not counter.recorded
  end
  return ends >= counter.next_window_end and counter.window_end > now + MAX_LEAD and not counter.recorded
end
