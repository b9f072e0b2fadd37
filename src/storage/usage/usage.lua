-- One shard of the ledger. `ledger.rs` describes the operations and the fields, `record.rs` a record, and `roster.rs`
-- the roster. ARGV is an operation's name and its arguments.
--
-- data   hash        the fields. Those in capitals are the shard's own: SHARD, CLAIM, and N<group> for a group's size.
-- index  sorted set  the other fields' names, all with one score, so that a counter is a range.

local data, index = KEYS[1], KEYS[2]
local byte, find, match, sub, concat = string.byte, string.find, string.match, string.sub, table.concat
local unpack_text = struct.unpack

local MAX_HITS = 2 ^ 52
local FIELDS_AT_ONCE = 500
local CLAIM_MICROS = 10 * 1000000
local FOLDED = '0000000000000000'
-- A record begins with three times of fixed width. Its details follow, up to its first part.
local TIMES, DETAILS_AT, DETAILS = 'c12c14c14', 41, '^(%x+ )(%S+ )(%d.*)$'

local now = server_micros()
local now_text = text(now)
local shard = { description = '0 0 0 0 0', born = 0, left = 0, expected = 0, lost_at = 0, records = 0, cursor = '-' }

local function save_shard()
  shard.description = concat({ text(shard.born), text(shard.left), text(shard.expected), text(shard.lost_at), text(shard.records) }, ' ')
  call('HSET', data, 'SHARD', shard.description .. ' ' .. shard.cursor)
end

-- Redis may evict the index alone. Each run then builds a part of it again. Returns whether it is whole.
local function mend_index()
  if shard.cursor == '-' then
    if call('EXISTS', index) == 1 then
      return true
    end
    shard.cursor = '0'
  end
  local found = call('HSCAN', data, shard.cursor, 'COUNT', 4 * FIELDS_AT_ONCE)
  call('ZADD', index, 0, 'SHARD')
  for position = 1, #found[2], 2 do
    if find(found[2][position], '^%l') then
      call('ZADD', index, 0, found[2][position])
    end
  end
  shard.cursor = tonumber(found[1]) == 0 and '-' or found[1]
  save_shard()
  return shard.cursor == '-'
end

local function add(field, value)
  call('HSET', data, field, value)
  call('ZADD', index, 0, field)
end

local function remove(field)
  call('HDEL', data, field)
  call('ZREM', index, field)
end

-- Fields and their values, in turn.
local function entries(after, before, most)
  local found = {}
  local fields = shard.born > 0 and call('ZRANGEBYLEX', index, '(' .. after, '(' .. before, 'LIMIT', 0, most) or {}
  for first = 1, #fields, FIELDS_AT_ONCE do
    local values = call('HMGET', data, unpack(fields, first, math.min(first + FIELDS_AT_ONCE - 1, #fields)))
    for position = 1, #values do
      found[#found + 1] = fields[first + position - 1]
      found[#found + 1] = values[position] or ''
    end
  end
  return found
end

local function roster(wants_writers)
  local lines = { now_text .. ' ' .. shard.description }
  local writers = wants_writers and entries('w', 'x', -1) or {}
  for position = 1, #writers, 2 do
    lines[#lines + 1] = sub(writers[position], 2) .. ' ' .. writers[position + 1]
  end
  return concat(lines, '\n')
end

local function read_writer(value)
  local expires, sequence, since, through, seen, has_records, name =
    match(value or '', '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d) (.*)$')
  return expires and {
    expires = expires, sequence = tonumber(sequence), since = since, through = through, seen = seen,
    has_records = has_records, name = name,
  }
end

local function writer_value(it)
  return concat({ it.expires, text(it.sequence), it.since, it.through, it.seen, it.has_records, it.name }, ' ')
end

-- Takes in a roster that this shard had earlier. A writer whose batches it has lost since then owes all that it served.
local function hear_witness(witness)
  local expected = tonumber(match(witness, '^%d+ %d+ %d+ (%d+)') or 0)
  if expected > shard.expected then
    shard.expected, shard.lost_at = expected, now
    save_shard()
  end
  for id, value in string.gmatch(witness, '\n(%x+) ([^\n]*)') do
    local known = call('HMGET', data, 'w' .. id, 'd' .. id)
    local earlier, present = read_writer(value), read_writer(known[1])
    local sequence = present and present.sequence or 0
    if earlier and not known[2] and (not present or sequence < earlier.sequence) then
      earlier.sequence, earlier.through = sequence, earlier.since
      add('w' .. id, writer_value(earlier))
    end
  end
end

-- Sums the parts of the writers that have left, so that a record does not grow with every restart.
local function fold(tail)
  local sums, has_folded = { 0, 0, 0, 0, 0 }, false
  local rest = string.gsub(tail, '|(%x+) %d+([^|]*)', function(id, totals)
    if id ~= FOLDED and call('HEXISTS', data, 'd' .. id) == 0 then
      return nil
    end
    local position = 0
    for total in string.gmatch(totals, '%S+') do
      position = position + 1
      sums[position] = math.max(-MAX_HITS, math.min(sums[position] + tonumber(total), MAX_HITS))
    end
    has_folded = true
    return ''
  end)
  for position = 1, #sums do
    sums[position] = text(sums[position])
  end
  return has_folded and '|' .. FOLDED .. ' 0 ' .. concat(sums, ' ') .. rest or rest
end

local function add_marks(value, marks)
  for mark in string.gmatch(marks, '|[^|]*') do
    if not find(value, mark, 1, true) then
      value = value .. mark
    end
  end
  return value
end

-- A record's group, terms and window, given those of two copies.
local function merge_details(old, new, is_later)
  local group, terms, window = match(old, DETAILS)
  local _, new_terms, new_window = match(new, DETAILS)
  return group and group .. (is_later and new_terms or terms) .. (byte(new_window) > byte(window) and new_window or window)
end

-- The twin of `Record::merge`. `new` has one part, which starts with `writer`, and then perhaps marks. This runs for
-- every metered call, so it finds its places without patterns.
local function merge(old, new, writer)
  local tail_at, part_at = find(old, '|', DETAILS_AT, true), find(new, '|', DETAILS_AT, true)
  if not tail_at then
    return new
  end
  local expires, first, last = unpack_text(TIMES, old)
  local new_expires, new_first, new_last = unpack_text(TIMES, new)
  local is_later = new_last >= last
  local details, new_details = sub(old, DETAILS_AT, tail_at - 1), sub(new, DETAILS_AT, part_at - 1)
  details = details == new_details and details or merge_details(details, new_details, is_later)
  if not details then
    return new
  end

  local marks_at = find(new, '|', part_at + 1, true)
  local part, before, after = sub(new, part_at, marks_at and marks_at - 1 or -1), '', ''
  local starts, ends = find(old, writer, tail_at, true)
  if not starts then
    before = fold(sub(old, tail_at))
  elseif match(part, '^%d+', #writer + 1) + 0 > match(old, '^%d+', ends + 1) + 0 then
    local rest_at = find(old, '|', ends, true)
    before, after = starts > tail_at and sub(old, tail_at, starts - 1) or '', rest_at and sub(old, rest_at) or ''
  else
    part = sub(old, tail_at)
  end
  local record = (expires ~= new_expires and new_expires > expires and new_expires or expires)
    .. (first ~= new_first and new_first < first and new_first or first)
    .. (is_later and new_last or last) .. details .. before .. part .. after
  return marks_at and add_marks(record, sub(new, marks_at)) or record
end

local function group_of(record)
  return 'N' .. (match(record, '^%d+ %d+ %d+ (%x+)') or '')
end

-- The twin of `has_room` in `file.rs`.
local function has_room(field, record, most)
  if shard.records < most or shard.records >= 2 * most then
    return shard.records < most
  end
  local key = sub(field, 1, -12)
  return 2 * tonumber(call('HGET', data, group_of(record)) or 0) < most
    or #call('ZRANGEBYLEX', index, '(' .. key, '(' .. key .. '~', 'LIMIT', 0, 1) > 0
end

-- ARGV has a field and a value for each item. Adds the merged fields and values to `writes`. Returns the records by
-- their fields, and the places of the items that there is no room for.
local function merge_items(first, writer, most, writes)
  local arguments, fields, refused, merged, written, records_before = ARGV, {}, {}, {}, 0, shard.records
  for number = 1, (#arguments - first + 1) / 2 do
    fields[number] = arguments[first + 2 * number - 2]
  end
  local stored = #fields > 0 and call('HMGET', data, unpack(fields)) or {}
  for number = 1, #fields do
    local field, value = fields[number], arguments[first + 2 * number - 1]
    local old, record = merged[field] or stored[number], nil
    if old then
      record = merge(old, value, writer)
    elseif tonumber(sub(value, 1, 11)) * 1000000 < now then
      record = nil
    elseif has_room(field, value, most) then
      call('ZADD', index, 0, field)
      call('HINCRBY', data, group_of(value), 1)
      record, shard.records = value, shard.records + 1
    else
      refused[#refused + 1] = number - 1
    end
    if record then
      merged[field], writes[written + 1], writes[written + 2], written = record, field, record, written + 2
    end
  end
  if shard.records ~= records_before then
    save_shard()
  end
  return merged, refused
end

-- `alerts` has a line for each item that has any: its place, and then those.
local function add_alerts(first, alerts, records)
  for place, line in string.gmatch(alerts, '(%d+) ([^\n]+)') do
    local field, value = ARGV[first + 2 * place], ARGV[first + 2 * place + 1]
    for alert in string.gmatch(records[field] and line or '', '%S+') do
      add('e' .. sub(field, 2) .. ' ' .. alert, sub(value, 1, 11) .. ' ' .. match(value, '|(%x+ %d+)'))
    end
  end
end

local function leave(id, writer, is_first_time)
  add('d' .. id, writer.expires)
  remove('w' .. id)
  if writer.has_records == '1' then
    shard.left = shard.left + 1
    shard.expected = math.max(shard.left, shard.expected + (is_first_time and 1 or 0))
    save_shard()
  end
end

local operations = {}

-- The items follow these arguments.
function operations.put(id, name, stored, highest, since, through, leaving, loss, witness, wants_writers, most, expires, alerts)
  local FIRST_ITEM = 15
  if shard.born == 0 then
    shard.born = now
    save_shard()
    call('UNLINK', index)
    call('ZADD', index, 0, 'SHARD')
  end
  if witness ~= '' then
    hear_witness(witness)
  end
  local known = call('HMGET', data, 'w' .. id, 'd' .. id)
  if known[2] then
    return { 'left', '0', roster(true), {} }
  end
  local writer = read_writer(known[1]) or { sequence = 0, has_records = '0' }
  writer.expires, writer.name, writer.seen = expires, name, now_text
  writer.since = tonumber(since) < now and since or writer.seen
  if not known[1] then
    writer.through = writer.since
    add('w' .. id, writer_value(writer))
  end
  if writer.sequence < tonumber(stored) then
    writer.through = writer.since
    call('HSET', data, 'w' .. id, writer_value(writer))
    return { 'behind', text(writer.sequence), roster(false), {} }
  end

  if loss ~= '' then
    add('l' .. id, expires .. ' ' .. loss)
  end
  local writes = {}
  local records, refused = merge_items(FIRST_ITEM, '|' .. id .. ' ', tonumber(most), writes)
  add_alerts(FIRST_ITEM, alerts, records)
  if #ARGV >= FIRST_ITEM or loss ~= '' then
    writer.has_records = '1'
  end
  if #refused == 0 then
    writer.through = tonumber(through) < now and through or writer.seen
  end
  writer.sequence = math.max(writer.sequence, tonumber(highest)) + 1
  call('HSET', data, 'w' .. id, writer_value(writer), unpack(writes))
  if leaving ~= '' and #refused == 0 then
    leave(id, writer, leaving == 'first')
    return { 'left', text(writer.sequence), roster(true), {} }
  end
  return { 'stored', text(writer.sequence), roster(wants_writers == '1'), refused }
end

function operations.read(after, before, most, wants_writers)
  return { roster(wants_writers == '1'), entries(after, before, most) }
end

function operations.sweep(after, replicas_time)
  local second = math.min(now, tonumber(replicas_time)) / 1000000
  local found, records_before = entries(after, '~', FIELDS_AT_ONCE), shard.records
  for position = 1, #found, 2 do
    local field, value = found[position], found[position + 1]
    if (tonumber(sub(value, 1, 11)) or 0) + 1 < second then
      remove(field)
      if sub(field, 1, 1) == 'r' then
        shard.records = math.max(0, shard.records - 1)
        if call('HINCRBY', data, group_of(value), -1) <= 0 then
          call('HDEL', data, group_of(value))
        end
      end
    end
  end
  if shard.records ~= records_before then
    save_shard()
  end
  return found[2 * FIELDS_AT_ONCE - 1] or ''
end

function operations.claim_alerts(claimer, most)
  local holder, since = match(call('HGET', data, 'CLAIM') or '', '^(%x+) (%d+)$')
  if holder and holder ~= claimer and math.abs(now - tonumber(since)) < CLAIM_MICROS then
    return {}
  end
  local alerts = entries('e', 'f', most)
  if #alerts > 0 then
    call('HSET', data, 'CLAIM', claimer .. ' ' .. now_text)
  elseif holder then
    call('HDEL', data, 'CLAIM')
  end
  return alerts
end

function operations.finish_alert(alert, claimed_value, field, marks)
  local stored = call('HMGET', data, alert, field)
  if (stored[1] or '') == claimed_value then
    remove(alert)
  end
  if stored[2] and marks ~= '' then
    call('HSET', data, field, add_marks(stored[2], marks))
  end
  return 1
end

local description, born, left, expected, lost_at, records, cursor =
  match(call('HGET', data, 'SHARD') or '', '^((%d+) (%d+) (%d+) (%d+) (%d+)) (%S+)$')
if description then
  shard = {
    description = description, born = born + 0, left = left + 0, expected = expected + 0, lost_at = lost_at + 0,
    records = records + 0, cursor = cursor,
  }
  if not mend_index() then
    return redis.error_reply('ERR the index of usage was lost, and is being built again')
  end
end
return { run(operations) }
