-- Follows common.lua in the scripts that settle deliveries.
--
-- An outcome is six arguments: token, kind, entry, wait in ms, id, unique key.
-- It counts only if its token is still in the lease's hash.

-- Deaths get distinct scores, a microsecond apart at least, so that a score
-- names one death and serves as a cursor.
local function bury(id, member)
  local at = math.max(micros(), (tonumber(call('HGET', meta, 'last_death')) or 0) + 1)
  local digits = string.format('%.0f', at)
  local score = string.sub(digits, 1, -7) .. '.' .. string.sub(digits, -6)
  call('HSET', meta, 'last_death', digits)
  call('ZADD', prefix .. 'dead', score, member)
  call('ZADD', prefix .. 'dead-ids', 0, id .. '\0' .. score)
end

local function settle_one(lease, token, kind, entry, wait, id, unique)
  local held = prefix .. 'held:' .. lease
  if kind == 'accompanied' then -- the job may have ended by now
    call('HDEL', prefix .. 'lease:' .. lease, 'alone')
    return true
  elseif call('HEXISTS', held, token) == 0 then
    return false
  elseif kind == 'alone' then
    call('HSET', prefix .. 'lease:' .. lease, 'alone', token)
    return true
  end
  local queue = string.match(token, '^[^:]*:(.*)$')
  if kind == 'release' then
    kind, entry = 'front', call('HGET', held, token)
  end
  if kind == 'front' then
    pushed(queue, 1, call('LPUSH', prefix .. 'queue:' .. queue, entry))
    redis.pcall('HINCRBY', prefix .. 'heads', queue, -1)
  elseif kind == 'wait' and wait > 0 then
    schedule(queue, entry, wait)
  elseif kind == 'wait' then
    pushed(queue, 1, call('RPUSH', prefix .. 'queue:' .. queue, entry))
  elseif kind == 'dead' then
    bury(id, entry)
  end
  call('HDEL', held, token)
  count_sealed(entry)
  if unique ~= '' and call('HGET', prefix .. 'unique', unique) == id then
    call('HDEL', prefix .. 'unique', unique)
  end
  return true
end

-- Settles the outcomes from ARGV[first] on. Returns a character for each: 1 if
-- it counted, 0 if not.
local function settle(lease, first)
  local counted = {}
  for i = first, #ARGV, 6 do
    local ok = settle_one(lease, ARGV[i], ARGV[i + 1], ARGV[i + 2], tonumber(ARGV[i + 3]), ARGV[i + 4], ARGV[i + 5])
    counted[#counted + 1] = ok and '1' or '0'
  end
  return table.concat(counted)
end
