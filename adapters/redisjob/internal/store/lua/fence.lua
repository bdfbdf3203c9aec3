-- Ends expired leases, so that their jobs can be recovered.
--
-- ARGV: which to end ('all', 'none', or 'shared' for those that ran no job
--   alone), and the time in ms after which the call ends none.
-- Returns the time in ms, then each ended lease that is not yet emptied and the
--   token that it ran alone.
--
-- An ended lease has the score 0 and is never renewed.
local leases, now = prefix .. 'leases', math.floor(micros() / 1000)
local scope = now <= tonumber(ARGV[2]) and ARGV[1] or 'none'
local result = { now }
allow_when_full()
local found = call('ZRANGEBYSCORE', leases, '-inf', now, 'WITHSCORES', 'LIMIT', 0, 256)
for i = 1, #found, 2 do
  local lease = found[i]
  local alone = call('HGET', prefix .. 'lease:' .. lease, 'alone') or ''
  if scope == 'all' or (scope == 'shared' and alone == '') or tonumber(found[i + 1]) == 0 then
    call('ZADD', leases, 0, lease)
    result[#result + 1] = lease
    result[#result + 1] = alone
  end
end
return result
