-- The forms that the fleet's rules are stored in: see redis/fleet/schemas.h. KEYS: the forms, by the Unix millisecond until
-- which they may have keys, and the edition of that list. ARGV: the edition that the node has, and the forms that it
-- announces, each with how long to keep it. The reply is the edition, and the whole list if the node has another.
local ANNOUNCEMENT = '<c25I7'
local LIFETIME_MS = '34560000000' -- as the fleet's record

local known, announcements = tonumber(ARGV[1]), ARGV[2]
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local now_ms = math.floor(now / 1000)

-- A first write that frees memory lets the others through on a full Redis.
local changes, position = redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now_ms), 1
while position <= #announcements do
	local form, keep_ms
	form, keep_ms, position = struct.unpack(ANNOUNCEMENT, announcements, position)
	changes = changes + redis.call('ZADD', KEYS[1], 'GT', string.format('%d', now_ms + keep_ms), form)
end

local edition = tonumber(redis.call('MGET', KEYS[2])[1] or 0)
if changes > 0 or edition == 0 then
	edition = math.max(now, edition + 1)
end
if edition ~= known or announcements ~= '' then
	redis.call('SET', KEYS[2], string.format('%d', edition), 'PX', LIFETIME_MS)
	redis.call('PEXPIRE', KEYS[1], LIFETIME_MS)
end
return { edition, edition ~= known and table.concat(redis.call('ZRANGE', KEYS[1], 0, -1)) }
