-- The short way for what enqueue.lua mostly gets: jobs for one queue, each on
-- its own, with no delay and no unique key. It writes the same. It does without
-- common.lua, whose definitions are made anew at each call.
--
-- KEYS: each job's seen key, the queue, then the absent key (see common.lua).
-- ARGV: each job's entry, the id window in ms, the prefix, the queue's name, and
--   the id of the jobs' encryption key if they have one.
--
-- After an error nothing has been added, and the caller takes the long way.
local call, keys, args = redis.call, KEYS, ARGV
local n = #keys - 2
local window, fresh = args[n + 1], 0
for i = 1, n do
  if call('SET', keys[i], '1', 'NX', 'PX', window) then
    fresh = fresh + 1
    if fresh < i then
      keys[fresh], args[fresh] = keys[i], args[i]
    end
  end
end
if fresh == 0 then
  return 0
end
local length = redis.pcall('RPUSH', keys[n + 1], unpack(args, 1, fresh))
if type(length) == 'table' then
  call('DEL', unpack(keys, 1, fresh))
  return length
end
if args[n + 4] then
  call('HINCRBY', args[n + 2] .. 'sealed', args[n + 4], 1)
end
if length == fresh then
  local wake = args[n + 2] .. 'wake:' .. args[n + 3]
  call('SADD', args[n + 2] .. 'queues', args[n + 3])
  if call('EXISTS', wake) == 0 then
    call('RPUSH', wake, '1')
  end
end
return 0
