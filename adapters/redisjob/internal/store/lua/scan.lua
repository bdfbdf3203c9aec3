-- Reads a page of a hash or a sorted set. It writes nothing.
--
-- ARGV: HSCAN or ZSCAN, the key without its prefix, the cursor, page size.
-- Returns the id of the server's process or '' if it does not say, the next
--   cursor, and the pairs.
--
-- A cursor means nothing to another process, so the two are read together.
local info = redis.pcall('INFO', 'server')
local page = call(ARGV[1], prefix .. ARGV[2], ARGV[3], 'COUNT', ARGV[4])
return { type(info) == 'string' and string.match(info, 'run_id:(%x+)') or '', page[1], page[2] }
