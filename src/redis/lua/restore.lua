-- Puts a node's copies back after a loss of data: see redis/fleet/restorer.h. It is safe to repeat.
--
-- KEYS: the fence, and then each key followed by its marker. A marker holds the version that the key was restored to,
-- and then those of the late copies that have been added to it. ARGV: the last epoch in which the node reported, which
-- is given only if it is late; each copy; and the fence.
--
-- The reply has an item for each key, and then the fence's count. The item is 1 if the key was changed, or else 0. For
-- a late node it is a pair of that and the value that the key has now.
local VERSION, VERSION_BYTES = '<I7I7', 14
-- The version, the millisecond at which it expires, and the value. A late copy goes on with the most that may be added,
-- an op that adds use, and the node's changes.
local COPY, LATE = '<I7I7I7I4c0', '<I7Bc0'
local CHANGE = '<I7I7i8I4B' -- the version, the amount, a checksum of the value before it, and whether it is a top-up

local count_write = run('fence', KEYS, ARGV)
if not count_write then
	return redis.error_reply(layout.FENCED)
end
local reported, stored = tonumber(ARGV[1]), redis.call('MGET', unpack(KEYS))

local function is_after(epoch, writes, marker)
	local other_epoch, other_writes = struct.unpack(VERSION, marker)
	return epoch > other_epoch or epoch == other_epoch and writes > other_writes
end

-- The twin of checksum_of() in redis/fleet/copy_change.c.
local function checksum(value)
	local sum = 0
	for _, byte in ipairs({ value:byte(1, 32) }) do
		sum = (sum * 1000003 + byte) % 2 ^ 32
	end
	return sum
end

-- Returns: the use and the top-ups among the changes after `base`, and the checksum that the first of them found. A
-- refund only offsets earlier changes, since the charge that it was for may be lost too.
local function missing(changes, position, base)
	local used, added, first_found = 0, 0, nil
	while position < #changes do
		local epoch, writes, amount, found, is_top_up
		epoch, writes, amount, found, is_top_up, position = struct.unpack(CHANGE, changes, position)
		if is_after(epoch, writes, base) then
			first_found = first_found or found
			used, added = math.max(used + (1 - is_top_up) * amount, 0), added + is_top_up * amount
		end
	end
	return used, added, first_found
end

local function apply(key, opcode, op, amount)
	if amount > 0 then
		local step = struct.pack('<BBBBBBBI7', 1, 0, 0, 1, #op, opcode, op:byte(2), math.min(amount, layout.COUNT_MAX))
		run('limits', { key }, { step .. op:sub(10) })
	end
end

local function has_merged(marker, version)
	for offset = 1, #marker, VERSION_BYTES do
		if marker:sub(offset, offset + VERSION_BYTES - 1) == version then
			return true
		end
	end
	return false
end

local none, reply = struct.pack(VERSION, 0, 0), {}
for index = 1, #KEYS / 2 do
	local key, present, marker, copy = KEYS[2 * index - 1], stored[2 * index - 1] or '', stored[2 * index] or none,
		ARGV[index + 1]
	local epoch, writes, expiry, value, position = struct.unpack(COPY, copy)
	local version, expires = copy:sub(1, VERSION_BYTES), string.format('%d', expiry)
	local replaces, adds = is_after(epoch, writes, marker), false
	if reported and not has_merged(marker, version) then
		-- A value from an epoch that this node has missed may lack any of its changes.
		local base = struct.unpack(VERSION, marker) <= reported and marker or none
		local most, op
		most, op, position = struct.unpack(LATE, copy, position)
		local used, added, found = missing(copy, position, base)
		replaces = replaces and (found == checksum(present) or present == '' and marker == none)
		adds = not replaces and #op > 0 and math.min(used, most) + added > 0
		if adds then
			apply(key, layout.TOP_UP, op, added)
			apply(key, layout.OVERDRAW, op, math.min(used, most))
		end
	elseif reported then
		replaces = false
	end
	if replaces then
		redis.call('SET', key, value, 'PXAT', value ~= '' and expires or '1')
		redis.call('SET', KEYS[2 * index], version .. marker:sub(VERSION_BYTES + 1), 'PXAT', expires)
	elseif adds then
		redis.call('SET', KEYS[2 * index], marker .. version, 'PXAT', expires)
	end
	local changed = (replaces or adds) and 1 or 0
	reply[index] = reported and { changed, redis.call('MGET', key)[1] or '' } or changed
end
reply[#reply + 1] = count_write()
return reply
