-- Reads a partition's sizes at one instant. It writes nothing.
--
-- Returns: the time in ms, dead jobs, the oldest death in ms, trimmed jobs, live
--   leases, and for each queue its name, first entry, length, scheduled jobs,
--   those of them that are due, the first due time, held jobs and 1 if paused.
local now = math.floor(micros() / 1000)
local function first_score(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or 0
end

local running = {}
for _, lease in ipairs(call('ZRANGE', prefix .. 'leases', 0, -1)) do
  for _, token in ipairs(call('HKEYS', prefix .. 'held:' .. lease)) do
    local queue = string.match(token, '^[^:]*:(.*)$')
    running[queue] = (running[queue] or 0) + 1
  end
end

local queues = {}
for i, name in ipairs(call('SMEMBERS', prefix .. 'queues')) do
  local list, scheduled = prefix .. 'queue:' .. name, prefix .. 'scheduled:' .. name
  queues[i] = {
    name, call('LINDEX', list, 0) or '', call('LLEN', list),
    call('ZCARD', scheduled), call('ZCOUNT', scheduled, '-inf', now), first_score(scheduled),
    running[name] or 0, call('SISMEMBER', prefix .. 'paused', name),
  }
end
return {
  now, call('ZCARD', prefix .. 'dead'), math.floor(first_score(prefix .. 'dead') * 1000),
  tonumber(call('HGET', meta, 'trimmed')) or 0, call('ZCOUNT', prefix .. 'leases', now, '+inf'), queues,
}
