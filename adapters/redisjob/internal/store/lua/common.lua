-- The start of every script but append.lua.
--
-- KEYS[1] is the partition's meta hash. Every other key is made from its
-- prefix, and so lies in the same cluster slot. KEYS[2] never exists, which makes
-- a Cluster refuse the script while that slot's keys are split over two nodes.
--
-- Scripts do not roll back. Each writes an entry's new place before it clears
-- the old one, or checks first that the write cannot fail. Bookkeeping uses
-- pcall, so that it cannot stop a script halfway.
local call = redis.call
local meta = KEYS[1]
local prefix = string.sub(meta, 1, -5)

local clock
local function micros()
  if not clock then
    local t = call('TIME')
    clock = t[1] * 1000000 + t[2]
  end
  return clock
end

-- Over maxmemory, Redis refuses a script whose first write may add data. One
-- that drains work must still run, so it opens with a removal of nothing.
local function allow_when_full()
  call('HDEL', meta, '')
end

-- Leaves a marker for one idle worker of the queue.
local function wake(queue)
  local key = prefix .. 'wake:' .. queue
  if call('EXISTS', key) == 0 then
    call('RPUSH', key, '1')
  end
end

-- Follows a push of n entries that left the list this long.
local function pushed(queue, n, length)
  if length == n then
    redis.pcall('SADD', prefix .. 'queues', queue)
    wake(queue)
  end
end

-- Counts each write of an encrypted entry under its key's id. A scan for keys
-- in use compares the counts, and so cannot miss a job that moved behind it.
local function count_sealed(entry)
  local id = string.match(entry, '^{"v":%d+,"sealed_by":"([^"]+)"')
    or string.match(entry, '^{"stranded":%d+,"v":%d+,"sealed_by":"([^"]+)"')
  if id then
    redis.pcall('HINCRBY', prefix .. 'sealed', id, 1)
  end
end

-- Idle workers poll every second and learn what is due next, so only a short
-- wait needs a marker.
local function schedule(queue, entry, wait)
  call('ZADD', prefix .. 'scheduled:' .. queue, math.ceil(micros() / 1000) + wait, entry)
  redis.pcall('SADD', prefix .. 'queues', queue)
  if wait < 2000 then
    wake(queue)
  end
end
