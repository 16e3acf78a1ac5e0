-- The passes of a waiting room, of which each node has a copy. This script holds `max_visitors` for the whole
-- fleet, and lists the changes for the nodes to read. rules/room/pass_call.c has the message and the reply.
-- KEYS: a hash of the table's head and of each line's count of live passes; the passes by twice their expiry, plus 1 if
-- they have ended; and the passes by their latest change. A pass is named by its line and its id.
local GRANT = 17
local HEAD, RECORD, VERSION = '<Bc16I7I7I7', '<c16I6B', 1
local PAGE = 500
local GRACE_MS = 500 -- as in rules/room/passes.c
local LIFETIME_S = 172800 -- longer than any pass
local YOUNG_US = 10e6 -- after a loss, every node that is running calls within this time

local kind, offered, offered_made, known_created, cursor, number, position = struct.unpack('<Bc16I7I7I7I4', ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local expired = (math.floor(now / 1000) - GRACE_MS) * 2

local function whole(value)
	return string.format('%d', value)
end

local head = redis.call('HGET', KEYS[1], 'head')
local _, secret, made, created, latest
if head and head:byte() ~= VERSION then
	return redis.error_reply('PENSTOCK the passes of a waiting room are in a format that this version does not know')
elseif head then
	_, secret, made, created, latest = struct.unpack(HEAD, head)
end

-- A new `created` tells every node to send all its passes again. If a node that had just started was the first to call
-- after a loss, its secret gives way to the older one that the visitors' passes are signed with.
local has_older_passes = head and secret ~= offered and number > 0 and offered_made < made and now - created < YOUNG_US
local is_behind = head and known_created == created and cursor > latest
if kind == GRANT and (secret ~= offered or known_created ~= created or is_behind) then
	return '\0'
elseif not head or has_older_passes then
	redis.call('DEL', KEYS[1], KEYS[2], KEYS[3])
	secret, made, created, latest = offered, offered_made, now, 0
elseif is_behind then
	created = now
end

local function count(name, change)
	if redis.call('HINCRBY', KEYS[1], name:sub(1, 8), change) <= 0 then
		redis.call('HDEL', KEYS[1], name:sub(1, 8))
	end
end

local due = redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', whole(expired), 'WITHSCORES', 'LIMIT', 0, PAGE)
for i = 1, #due, 2 do
	redis.call('ZREM', KEYS[2], due[i])
	redis.call('ZREM', KEYS[3], due[i])
	if due[i + 1] % 2 == 0 then
		count(due[i], -1)
	end
end

-- The later expiry wins, and an ended pass stays ended. Returns whether the pass is alive.
local function merge(name, until_ms, ended)
	local old = tonumber(redis.call('ZSCORE', KEYS[2], name))
	local was_alive = old and old % 2 == 0
	if kind == GRANT and not old and tonumber(redis.call('HGET', KEYS[1], name:sub(1, 8)) or 0) >= number then
		return false
	end
	local score = math.max(until_ms, math.floor((old or 0) / 2)) * 2 + math.max(ended, (old or 0) % 2)
	local is_alive = score % 2 == 0 and score > expired
	if score ~= old and score > expired then
		latest = math.max(latest + 1, now)
		redis.call('ZADD', KEYS[2], whole(score), name)
		redis.call('ZADD', KEYS[3], whole(latest), name)
		if is_alive ~= (was_alive or false) then
			count(name, is_alive and 1 or -1)
		end
	end
	return is_alive
end

local is_granted = false
while secret == offered and position <= #ARGV[1] do
	local name, until_ms, ended
	name, until_ms, ended, position = struct.unpack(RECORD, ARGV[1], position)
	is_granted = merge(name, until_ms, ended)
end

local new_head = struct.pack(HEAD, VERSION, secret, made, created, latest)
if new_head ~= head then
	redis.call('HSET', KEYS[1], 'head', new_head)
	for _, key in ipairs(KEYS) do
		redis.call('EXPIRE', key, LIFETIME_S)
	end
end
if kind == GRANT then
	return is_granted and '\1' or '\0'
end

cursor = known_created == created and cursor or 0
local page = {}
if cursor < latest then
	local changes = redis.call('ZRANGEBYSCORE', KEYS[3], '(' .. whole(cursor), '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
	for i = 1, #changes, 2 do
		local score = tonumber(redis.call('ZSCORE', KEYS[2], changes[i])) or 0
		page[#page + 1] = struct.pack(RECORD, changes[i], math.floor(score / 2), score % 2)
	end
	cursor = #page == PAGE and tonumber(changes[#changes]) or latest
end
local has_more = cursor < latest and 1 or 0
return struct.pack('<I7Bc16I7I7I7', now, has_more, secret, made, created, cursor) .. table.concat(page)
