-- The list of the rules' key schemas: see redis/fleet/schemas.h. KEYS: the schemas, by the Unix millisecond until which
-- they may have keys, and the version of that list. ARGV: the version that the node has, and the schemas that it
-- announces, each with how long to keep it. The reply is the version, and the whole list if the node has another.
local ANNOUNCEMENT = '<c25I7'
local LIFETIME_MS = '34560000000' -- as the fleet's record

local known, announcements = tonumber(ARGV[1]), ARGV[2]
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local now_ms = math.floor(now / 1000)

-- A first write that frees memory lets the others through on a full Redis.
local changes, position = redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now_ms), 1
while position <= #announcements do
	local schema, keep_ms
	schema, keep_ms, position = struct.unpack(ANNOUNCEMENT, announcements, position)
	changes = changes + redis.call('ZADD', KEYS[1], 'GT', string.format('%d', now_ms + keep_ms), schema)
end

local version = tonumber(redis.call('MGET', KEYS[2])[1] or 0)
if changes > 0 or version == 0 then
	version = math.max(now, version + 1)
end
if version ~= known or announcements ~= '' then
	redis.call('SET', KEYS[2], string.format('%d', version), 'PX', LIFETIME_MS)
	redis.call('PEXPIRE', KEYS[1], LIFETIME_MS)
end
return { version, version ~= known and table.concat(redis.call('ZRANGE', KEYS[1], 0, -1)) }
