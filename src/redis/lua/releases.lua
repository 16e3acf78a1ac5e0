-- Messages about released permits, so that waiting nodes poll one key and not each of theirs: see
-- redis/fleet/lease_renewer.h. KEYS[1] has the messages of the last second, by a rising time. ARGV: the time of the
-- last one that the node has read, or nothing if it does not listen; and its own message, if it has one. The reply is
-- the latest time, and the messages since the node's.
local KEPT = 1e6

local read_up_to, message = tonumber(ARGV[1]), ARGV[2]
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local latest = tonumber(redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or 0)

if message ~= '' then
	-- A first write that frees memory lets the others through on a full Redis.
	redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', now - KEPT))
	latest = math.max(now, latest + 1)
	redis.call('ZADD', KEYS[1], string.format('%d', latest), message)
	redis.call('PEXPIRE', KEYS[1], KEPT / 1000)
end
if not read_up_to or read_up_to == latest then
	return { latest, {} }
end
-- A node that is ahead has read from another server, or before the clock stepped back.
local after = read_up_to < latest and read_up_to or 0
return { latest, redis.call('ZRANGE', KEYS[1], string.format('(%d', after), '+inf', 'BYSCORE') }
