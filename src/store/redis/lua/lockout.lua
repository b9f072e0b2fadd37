-- The twin of `algorithm/lockout.rs`. A string has the offences, the end of the last lockout, when they are
-- forgiven, and 1 if the caller has used the limit since.

lockout = {}

function lockout.load(key, recorded, now)
  local offences, ends, forgiven, resumed = match(values[key] or '', '^(%d+) (%d+) (%d+) (%d)$')
  if not offences or now >= tonumber(forgiven) then
    offences, ends, forgiven, resumed = 0, 0, 0, 0
  end
  return {
    key = key, recorded = recorded,
    offences = tonumber(offences), ends = tonumber(ends), forgiven = tonumber(forgiven), resumed = tonumber(resumed),
  }
end

function lockout.report(lock)
  return pack('<dddd', lock.offences, lock.ends, lock.forgiven, lock.resumed)
end

local function save_lock(lock, now)
  save(lock, format('%d %d %d %d', lock.offences, lock.ends, lock.forgiven, lock.resumed), lock.forgiven - now)
end

function lockout.offend(lock, check, now)
  if lock.offences == 0 or lock.resumed == 1 then
    lock.offences, lock.resumed = lock.offences + 1, 0
    lock.ends = now + check.durations[min(lock.offences, #check.durations)]
    lock.forgiven = lock.ends + check.forgive_after
    save_lock(lock, now)
  end
end

function lockout.set_resumed(lock, resumed, now)
  if lock.offences > 0 and now >= lock.ends and lock.resumed ~= resumed then
    lock.resumed = resumed
    save_lock(lock, now)
  end
end

function lockout.merge(lock, now, offences, ends, forgiven, resumed)
  if now < forgiven and (ends > lock.ends or ends == lock.ends and resumed > lock.resumed) then
    lock.offences, lock.ends, lock.forgiven, lock.resumed = max(lock.offences, offences), ends, forgiven, resumed
    save_lock(lock, now)
  end
end
