-- The server's time, and how long keys are kept.

local clock = call('TIME')
local server_time = clock[1] * SECOND + clock[2]

-- A state that is dated further ahead than this was written while the clock was wrong, and is brought back to now.
-- Up to here it stands still instead, since the clocks of a master and its successor differ a little.
local MAX_LEAD = 60 * SECOND

-- Milliseconds to keep a key that matters for so many more microseconds: a second to spare, and a
-- century at most. A replay's time is not the server's, so its keys get a day. `write` may replace `text`.
local function time_to_live(counter, micros, write)
  return counter.recorded and '86400000' or (write or text)(micros < 0 and 1000 or micros > 3e15 and 3e12 or micros / 1000 + 1000)
end
