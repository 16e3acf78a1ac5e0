-- A node's heartbeat: see redis/fleet/membership.h. KEYS: the fleet's record, its nodes by their latest heartbeat,
-- and likewise its holders. ARGV: the node's name, the record that it knows or proposes, whether it stays, its name as
-- a holder, whether it is one, and whether the record is from its state file.
-- The reply is the fleet's record, the number of nodes, the time, the number of holders, and whether this call has
-- replaced the secret.
local RECORD, VERSION = '<BI7c16c8', 1 -- the version, when the secret was made, the secret, key_secret's fingerprint
local SILENCE_MS = 5000
local RESTART_MS = 60000 -- a holder that has stopped is expected back for this long
local LIFETIME_MS = '34560000000' -- 400 days, so that the secret outlasts the longest window

local node, offer, stays = ARGV[1], ARGV[2], ARGV[3] == 'stays'
local holder, holds, is_saved = ARGV[4], ARGV[5] == 'holds', ARGV[6] == 'saved'
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local now_ms = math.floor(now / 1000)

-- A first write that frees memory lets the others through on a full Redis, where a node must still be counted.
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now_ms - SILENCE_MS)
redis.call('ZREM', KEYS[2], node)
local others = redis.call('ZCARD', KEYS[2])

local _, made, secret, fingerprint = struct.unpack(RECORD, offer)
local stored, replaces = redis.call('MGET', KEYS[1])[1], 0
if stored then
	if stored:byte() ~= VERSION then
		return redis.error_reply('PENSTOCK the fleet under this prefix is in a format that this version does not know')
	end
	local _, stored_made, stored_secret, stored_fingerprint = struct.unpack(RECORD, stored)
	if others > 0 and stored_fingerprint ~= fingerprint then
		return redis.error_reply('PENSTOCK the other nodes under this prefix have a different key_secret')
	end
	-- The oldest secret wins, since more is stored under it. A proposal, made at time 0, has nothing stored.
	-- One from a state file is too late if the fleet has gone on without it.
	if made == 0 or stored_made <= made or is_saved and now - stored_made > RESTART_MS * 1000 then
		made, secret = stored_made, stored_secret
	end
	replaces = secret ~= stored_secret and 1 or 0
end
local record = struct.pack(RECORD, VERSION, made == 0 and now or made, secret, fingerprint)
redis.call('SET', KEYS[1], record, 'PX', LIFETIME_MS)
if stays then
	redis.call('ZADD', KEYS[2], now_ms, node)
	redis.call('PEXPIRE', KEYS[2], SILENCE_MS)
end
redis.call('ZREMRANGEBYSCORE', KEYS[3], '-inf', now_ms - RESTART_MS)
if holds then
	redis.call('ZADD', KEYS[3], now_ms, holder)
	redis.call('PEXPIRE', KEYS[3], RESTART_MS)
else
	redis.call('ZREM', KEYS[3], holder)
end
return { record, others + 1, now, redis.call('ZCARD', KEYS[3]), replaces }
