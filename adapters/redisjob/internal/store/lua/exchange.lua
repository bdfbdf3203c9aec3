-- A worker's one call: renews its lease, settles its finished jobs, promotes
-- the due ones and claims more.
--
-- ARGV: lease, sequence number, lease time in ms, the number of tokens that the
--   worker expects to hold after settling, free slots, a phase in [0, 1), the
--   number of queues and a name and weight for each, the number of plain
--   successes and their tokens, then outcomes.
-- Returns {} if the lease is gone. Otherwise: which outcomes counted,
--   microseconds until a job is due or -1, 1 if ready jobs remain, tokens and
--   entries claimed, and the tokens held before if the worker may be wrong
--   about them.
--
-- A claimed entry is in the lease's hash until an outcome or a reaper moves it.
-- A repeated call changes nothing, and an older one is refused.
local lease, seq = ARGV[1], tonumber(ARGV[2])
local leases, state, held = prefix .. 'leases', prefix .. 'lease:' .. lease, prefix .. 'held:' .. lease
local chunk, max_bytes, max_promoted = 32, 4 * 1024 * 1024, 512

allow_when_full()
local expiry = tonumber(call('ZSCORE', leases, lease))
if expiry == 0 or (not expiry and seq > 1) then
  return {}
end
local last = tonumber(call('HGET', state, 'seq')) or 0
if seq < last then
  return redis.error_reply('STALE a later call of this lease has run')
end
call('ZADD', leases, math.floor(micros() / 1000) + ARGV[3], lease)
if seq == last then
  return { call('HGET', state, 'counted'), 0, 1, {}, call('HKEYS', held) }
end

local queues, at = {}, 8
for i = 1, tonumber(ARGV[7]) do
  queues[i] = { name = ARGV[at], weight = tonumber(ARGV[at + 1]), length = 0, take = 0 }
  if seq == 1 then
    call('SADD', prefix .. 'queues', ARGV[at])
  end
  at = at + 2
end
local successes = tonumber(ARGV[at])
if successes > 0 then
  call('HDEL', held, unpack(ARGV, at + 1, at + successes))
end
local counted = settle(lease, at + successes + 1)
call('HSET', state, 'seq', ARGV[2], 'counted', counted)

-- A gap in the sequence means that a failover forgot some calls.
local tokens
if seq ~= last + 1 or call('HLEN', held) ~= tonumber(ARGV[4]) then
  tokens = call('HKEYS', held)
end

-- Returns the time at which the queue's next job is due, if it has one.
local function promote(queue)
  local scheduled, now = prefix .. 'scheduled:' .. queue, math.floor(micros() / 1000)
  local moved, bytes = 0, 0
  while true do
    local due = tonumber(call('ZRANGE', scheduled, 0, 0, 'WITHSCORES')[2])
    if not due or due > now or moved >= max_promoted or bytes >= max_bytes then
      return due
    end
    local entries = call('ZRANGEBYSCORE', scheduled, '-inf', now, 'LIMIT', 0, chunk)
    call('RPUSH', prefix .. 'queue:' .. queue, unpack(entries))
    call('ZREMRANGEBYRANK', scheduled, 0, #entries - 1)
    for _, entry in ipairs(entries) do
      moved, bytes = moved + 1, bytes + #entry
    end
  end
end

local next_due, open, total = -1, {}, 0
for _, q in ipairs(queues) do
  local due = promote(q.name)
  if due then
    local wait = math.min(math.max(due * 1000 - micros(), 0), 60000000)
    if next_due < 0 or wait < next_due then
      next_due = wait
    end
  end
  q.length = call('LLEN', prefix .. 'queue:' .. q.name)
  if q.length > 0 and call('SISMEMBER', prefix .. 'paused', q.name) == 0 then
    open[#open + 1], total = q, total + q.weight
  end
end

-- Shares the slots among the queues that have jobs. Steps of the golden ratio
-- visit every part of [0, 1) at short intervals, so no weight is starved.
local slots, phase = tonumber(ARGV[5]), tonumber(ARGV[6])
if #open == 1 then
  open[1].take, slots = math.min(slots, open[1].length), 0
end
while slots > 0 and total > 0 do
  phase = (phase + 0.6180339887498949) % 1
  local point = phase * total
  for _, q in ipairs(open) do
    if q.take < q.length then
      point = point - q.weight
      if point < 0 then
        q.take = q.take + 1
        if q.take == q.length then
          total = total - q.weight
        end
        break
      end
    end
  end
  slots = slots - 1
end

-- The first queue rotates, so that large jobs in one cannot use up the bytes
-- of every call.
local claimed, n, bytes, more = {}, 0, 0, 0
for turn = 1, #open do
  local q = open[(seq + turn) % #open + 1]
  local before, after, taken = ARGV[2] .. '.', ':' .. q.name, 0
  while taken < q.take and bytes < max_bytes do
    local first = n + 1
    for _, entry in ipairs(call('LPOP', prefix .. 'queue:' .. q.name, math.min(q.take - taken, chunk))) do
      claimed[n + 1], claimed[n + 2] = before .. n .. after, entry
      n, taken, bytes = n + 2, taken + 1, bytes + #entry
    end
    call('HSET', held, unpack(claimed, first, n))
  end
  if taken > 0 then
    redis.pcall('HINCRBY', prefix .. 'heads', q.name, taken)
  end
  if taken < q.length then
    more = 1
    wake(q.name)
  end
end
return { counted, next_due, more, claimed, tokens }
