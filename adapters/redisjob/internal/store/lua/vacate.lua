-- Settles jobs of a lease that has ended or is being given up, and removes the
-- lease once it holds none.
--
-- ARGV: lease, then outcomes.
-- Returns which outcomes counted.
--
-- Any number of reapers may work on one lease: each token is settled once.
local lease = ARGV[1]
allow_when_full()
local counted = settle(lease, 2)
if call('EXISTS', prefix .. 'held:' .. lease) == 0 then
  call('DEL', prefix .. 'lease:' .. lease)
  call('ZREM', prefix .. 'leases', lease)
end
return counted
