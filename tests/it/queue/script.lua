-- Runs each operation of the queue's script in this interpreter, after support/redis.lua.

local send = redis.pcall

local source = assert(io.open('../../../storage/prelude.lua')):read('a')
for _, name in ipairs({ 'keys', 'memory', 'operations' }) do
  source = source .. assert(io.open(name .. '.lua')):read('a')
end
local script = assert(load(source))
KEYS = { 'calls', 'order', 'due', 'ages', 'dead', 'reserve', 'receipts' }

local function run(operation, ...)
  ARGV = { operation, '600000' }
  for index, argument in ipairs({ ... }) do
    ARGV[index + 2] = tostring(argument)
  end
  return script()[1]
end

local function push(counter, id)
  return run('push', counter, id, ('x'):rep(100000), 1 << 50, 0, 100, 100, 1 << 30)
end

send('CONFIG', 'SET', 'maxmemory', '100mb')
assert(push('c', 'a') == 0 and push('c', 'b') == 1)
send('ACL', 'SETUSER', 'default', '-info')
for index = 1, 20 do
  assert(push('d', 'id' .. index) <= 1)
end
send('RPUSH', 'reserve', 'padding')
assert(run('stats')[1] == 22 and run('backlogs', 'c', 'none')[1][1] == 2)
-- A reply stops growing at a quarter of a megabyte.
assert(#run('waiting_calls', 0, 50)[2] == 3 and run('waiting_calls', 1, 1, 'd')[2][1][3] == 'id2')
assert(#run('oldest_ids', 5) == 5 and run('withdraw', table.unpack(run('oldest_ids', 50, 'd'))) == 20)
assert(send('EXISTS', 'reserve') == 0)

for sequence, id in ipairs({ 'a', 'b' }) do
  assert(run('claim', 10, 7, 5000)[1][1][3] == id)
  assert(run('save', 'c', sequence, id, 7, 1, 2, 300, 0, 1500, 1) == 1)
  assert(run('finish', 'c', sequence, id, 7, 1, 2, 300, 0, 1, 'why') == sequence - 1)
end
assert(run('dead_letters', 0, 50)[1][3] == 'why' and run('dead_ids', 0, 50)[1] == 'b')
assert(run('requeue', 100, 100, 1 << 30, 'b')[1] == 1 and send('HGET', 'calls', 'bytes') == '100000')

send('CONFIG', 'SET', 'maxmemory', 1)
-- Outside a real script a full server refuses every write, so only the first is looked at.
assert(not pcall(push, 'c', 'z') and send('HEXISTS', 'calls', 'z') == 0)
send('CONFIG', 'SET', 'maxmemory', 0)
assert(run('withdraw', 'b') == 1 and run('discard', 'b') == 0 and send('DBSIZE') == 0)
assert(run('restore', 60000, 'c', 'lost', 'record') == 1 and run('withdraw', 'lost') == 1)
assert(run('restore', 60000, 'c', 'lost', 'record') == 0)
io.stderr:write('passed\n')
