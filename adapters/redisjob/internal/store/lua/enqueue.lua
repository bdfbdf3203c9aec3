-- Adds groups of jobs, each group whole or not at all.
--
-- ARGV: the id window in ms, then for each group its size and five arguments a
--   job: id, queue, delay in ms, unique key, entry.
-- Returns an item a group: 0, or the unique key and the id that holds it, or
--   the text of a refusal.
--
-- An id that was seen within the window is not added again, so a call can be
-- repeated. The first write adds data, so a full server refuses the whole call.
local window = ARGV[1]
local uniques = prefix .. 'unique'
local usable, ready, order = {}, {}, {}

local function is_usable(key, kind)
  if usable[key] == nil then
    local found = call('TYPE', key).ok
    usable[key] = found == kind or found == 'none'
  end
  return usable[key]
end

-- Returns a refusal, or nil and the set of jobs that are stored already.
local function check(first, last)
  local stored = {}
  for i = first, last, 5 do
    local id, queue, unique = ARGV[i], ARGV[i + 1], ARGV[i + 3]
    local holder = unique ~= '' and call('HGET', uniques, unique)
    if holder == id or call('EXISTS', prefix .. 'seen:' .. id) == 1 then
      stored[i] = true
    elseif holder then
      return { unique, holder }
    elseif ARGV[i + 2] == '0' then
      if not is_usable(prefix .. 'queue:' .. queue, 'list') then
        return 'the key of queue ' .. queue .. ' is not a list'
      end
    elseif not is_usable(prefix .. 'scheduled:' .. queue, 'zset') then
      return 'the key of the scheduled jobs of queue ' .. queue .. ' is not a sorted set'
    end
  end
  return nil, stored
end

local function add(id, queue, delay, unique, entry)
  call('SET', prefix .. 'seen:' .. id, '1', 'PX', window)
  if unique ~= '' then
    call('HSET', uniques, unique, id)
  end
  count_sealed(entry)
  if delay ~= '0' then
    return schedule(queue, entry, tonumber(delay))
  end
  local entries = ready[queue]
  if not entries then
    entries = {}
    ready[queue], order[#order + 1] = entries, queue
  end
  entries[#entries + 1] = entry
end

local function flush()
  for _, queue in ipairs(order) do
    local entries = ready[queue]
    for from = 1, #entries, 1000 do -- unpack fails near 8,000 values
      local to = math.min(from + 999, #entries)
      pushed(queue, to - from + 1, call('RPUSH', prefix .. 'queue:' .. queue, unpack(entries, from, to)))
    end
  end
end

local results, repeated, at = {}, false, 2
while at <= #ARGV do
  local first, last = at + 1, at + 5 * ARGV[at]
  local refusal, stored = check(first, last)
  if not refusal then
    for i = first, last, 5 do
      if stored[i] then
        repeated = true
      else
        add(ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3], ARGV[i + 4])
      end
    end
  end
  results[#results + 1] = refusal or 0
  at = last + 1
end
flush()
if repeated then
  -- WAIT covers a connection's own writes, so a repeat has to make one.
  allow_when_full()
  call('HINCRBY', meta, 'repeats', 1)
end
return results
