-- Runs the jobs.

-- Calls on the same rule differ only in their keys and ids, so most jobs have been unpacked before.
local known, replies, done, job = {}, {}, 0, nil
for _, argument in ipairs(ARGV) do
  local times = 1
  if argument == '' then
    break
  elseif #argument < HEADER_BYTES then
    times = tonumber(argument)
  else
    job = known[argument] or unpack_job(argument)
    known[argument] = job
  end
  for index = done + 1, done + times do
    replies[index] = job.run(job)
  end
  done = done + times
end
if shares then
  shares.save_all()
end
return replies
