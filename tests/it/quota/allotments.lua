-- Runs the script of the leases in this interpreter, after support/redis.lua.

local prelude = assert(io.open('../../storage/prelude.lua')):read('a')
local script = assert(load(prelude .. assert(io.open('allotments.lua')):read('a')))
KEYS = { 'changes', 'leases' }

local function renew(replica, seen, assigned, wanted, demands)
  ARGV = { replica, '600000000', seen, 'limit', '281474976710656', assigned, wanted, demands, '1' }
  local reply = script()[1]
  return reply[1][1], reply[2], reply[3]
end

redis.call('ZADD', 'changes', 1, 'x old')
assert(renew('a', '1', '0', '281474976710655', '1 7')[1] == '281474976710655')
local lease, changed, seen = renew('b', '0', '0', '50', '2 9')
assert(lease[1] == '1' and lease[2] == 0 and lease[3] == '1 7')
assert(#changed == 1 and changed[1] == 'b limit')
lease, changed = renew('a', seen, '5', '3', '')
assert(lease[1] == '5' and lease[2] == 1 and #changed == 1 and changed[1] == 'a limit')
assert(renew('b', '', '1', '50', '2 9')[1] == '50' and redis.call('HLEN', 'leases') == 1)
io.stderr:write('passed\n')
