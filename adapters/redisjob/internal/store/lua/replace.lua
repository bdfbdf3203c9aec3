-- Replaces entries where they stand, with their order and scores unchanged.
--
-- ARGV: 'ready', 'scheduled' or 'dead', the queue, then three arguments an
--   entry: its position if it is ready, the old bytes and the new.
-- Returns how many were replaced.
--
-- An entry that has moved or changed since it was read is left alone.
local place, queue, replaced = ARGV[1], ARGV[2], 0
local list = prefix .. 'queue:' .. queue
local set = place == 'dead' and prefix .. 'dead' or prefix .. 'scheduled:' .. queue
local head = tonumber(call('HGET', prefix .. 'heads', queue)) or 0

local function replace(position, old, new)
  if place == 'ready' then
    local index = position - head
    return index >= 0 and call('LINDEX', list, index) == old and call('LSET', list, index, new)
  end
  local score = call('ZSCORE', set, old)
  return score and call('ZADD', set, score, new) and call('ZREM', set, old)
end

for i = 3, #ARGV, 3 do
  if replace(tonumber(ARGV[i]), ARGV[i + 1], ARGV[i + 2]) then
    count_sealed(ARGV[i + 2])
    replaced = replaced + 1
  end
end
return replaced
