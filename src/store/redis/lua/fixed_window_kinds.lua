-- A calendar's window under an anchor, whose last change was at `anchored`. A stored end between `moved_after` and
-- `moved_before` is `moved_end` now. The twin of `Period::end_at`.
local movable_window = {
  parameters = WINDOW_PARAMETERS, report = fixed_window.report, undo = fixed_window.undo, add = fixed_window.add,
  is_movable = true,
}
KINDS[6] = movable_window

function movable_window.load(counter, now)
  local stored, hits = match(values[counter.key] or '', '^(%d+) (%d+)$')
  local ends = (stored or 0) * SECOND
  if counter.moved_after < ends and ends < counter.moved_before then
    ends = counter.moved_end
  end
  -- An end that is not this anchor's comes from a replica that lacked it, and its count is the open window's.
  local is_open = counter.window_start <= now and now < counter.window_end
  if is_open and ends > max(counter.window_start, min(counter.anchored, now)) and ends ~= counter.next_window_end then
    ends = counter.window_end
  end
  if now >= ends then
    counter.ends, counter.used = window_end(counter, now), 0
  elseif lies_ahead(counter, ends, now) then
    counter.ends, counter.used = window_end(counter, now), hits + 0
    save_window(counter, now, counter.used)
  else
    counter.ends, counter.used = ends, hits + 0
  end
end

function movable_window.charge(counter, now)
  save_window(counter, now, min(add_hits(counter.used, counter.hits), max(counter.stop_at, counter.used)))
end

-- A fixed window as envoyproxy/ratelimit keeps it: a bare count, with its window in the key.
-- The key is `kept` for so many microseconds.
local go_count = { parameters = { 'window_end', 'kept', 'unused' }, report = fixed_window.report, add = fixed_window.add }
KINDS[1] = go_count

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
