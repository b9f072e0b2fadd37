-- The kinds of counter, by their numbers in `counters.rs`. A script has only those that its jobs need.
--
-- They are the twins of `algorithm/`. Each has:
--   load(counter, now)      reads the state, and sets `used` (and `fraction`, in 1/period of a hit)
--   report(counter)         returns three numbers: the state as it was before the charge
--   charge(counter, now)    adds `counter.hits`, and writes the state
--   undo(counter, now, ...) takes back a charge, given where it went
--   add(counter, now, numbers) adds hits that a replica decided alone, given where they belong
--   parameters              names the three numbers that a job has for this kind, which become fields of `counter`

local KINDS = {}
