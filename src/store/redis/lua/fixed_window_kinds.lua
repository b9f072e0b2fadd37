-- A calendar's window that an anchor may move. A stored end between `moved_after` and `moved_before` is
-- `moved_end` now, and the key is `kept` past its end in case a later anchor extends it.
local movable_window = {
  parameters = WINDOW_PARAMETERS, report = fixed_window.report, undo = fixed_window.undo, add = fixed_window.add,
}

function movable_window.load(counter, now)
  local stored, hits = match(values[counter.key] or '', '^(%d+) (%d+)$')
  local ends = (stored or 0) * SECOND
  if counter.moved_after < ends and ends < counter.moved_before then
    ends = counter.moved_end
  end
  if now < ends then
    counter.ends, counter.used = ends, hits + 0
  else
    counter.ends, counter.used = window_end(counter, now), 0
  end
end

function movable_window.charge(counter, now)
  local hits = min(add_hits(counter.used, counter.hits), max(counter.stop_at, counter.used))
  save(counter, hits > 0 and format('%d %d', counter.ends / SECOND, hits), counter.ends + counter.kept - now)
end

-- A fixed window as envoyproxy/ratelimit keeps it: a bare count, with its window in the key.
-- The key is `kept` for so many microseconds.
local go_count = { parameters = { 'window_end', 'kept', 'unused' }, report = fixed_window.report, add = fixed_window.add }

function go_count.load(counter)
  counter.ends, counter.used = counter.window_end, add_hits(tonumber(values[counter.key] or 0) or 0, 0)
end

function go_count.charge(counter)
  local hits = add_hits(counter.used, counter.hits)
  save(counter, hits > 0 and text(hits), counter.kept)
end

function go_count.undo(counter)
  counter.hits = -counter.hits
  go_count.charge(counter)
end
