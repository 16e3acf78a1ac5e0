-- The shared part of a waiting room: it gives out numbers, counts the uses of each ticket, and passes on the nodes'
-- updates unread. The nodes work out who is ahead of whom. rules/room/store_call.c has the message and the reply.
-- KEYS: the epoch (a version, its secret, the next number, then a bit for each spent ticket), the log of updates, and
-- four bits for each ticket that count its uses after the first.
local READ, NUMBER, SPEND = 1, 3, 4
local EPOCH, EPOCH_BYTES, VERSION = '<Bc16I4', 21, 1
local NUMBERS = 2 ^ 30
local LOG_MS = 45000 -- longer than an update keeps a visitor in line
local PAGE_BYTES, PAGE_ENTRIES, BATCH = 131072, 2048, 16

local kind, number, lasts_s, offered, cursor, updates_at = struct.unpack('<BI4I4c16s', ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local oldest = math.floor(now / 1000) - LOG_MS

local version, secret, issued
local epoch = redis.call('GETRANGE', KEYS[1], 0, EPOCH_BYTES - 1)
if epoch ~= '' then
	if epoch:byte() ~= VERSION then
		return redis.error_reply('PENSTOCK a waiting room is in a format that this version does not know')
	end
	version, secret, issued = struct.unpack(EPOCH, epoch)
end

local result, wrote = 0, false
if kind == NUMBER then
	if not secret or issued >= NUMBERS then
		redis.call('DEL', KEYS[1], KEYS[2], KEYS[3])
		version, secret, issued = VERSION, offered, 0
	end
	redis.call('SETRANGE', KEYS[1], 0, struct.pack(EPOCH, version, secret, issued + 1))
	result, wrote = issued, true
elseif secret == offered and kind == SPEND then
	result, wrote = 1, true
	if redis.call('SETBIT', KEYS[1], EPOCH_BYTES * 8 + number, 1) == 1 then
		result = 1 + redis.call('BITFIELD', KEYS[3], 'OVERFLOW', 'SAT', 'INCRBY', 'u4', '#' .. number, 1)[1]
	end
elseif secret == offered and updates_at <= #ARGV[1] then
	redis.call('XADD', KEYS[2], 'MINID', '~', oldest, '*', 'notes', ARGV[1]:sub(updates_at))
	redis.call('PEXPIRE', KEYS[2], LOG_MS)
	wrote = true
end
if wrote then
	redis.call('EXPIRE', KEYS[1], lasts_s)
	redis.call('EXPIRE', KEYS[3], lasts_s)
end

-- A node that has just started reads the log a page at a time; the result says whether there is more.
local page, bytes = {}, 0
while kind == READ and secret and result == 0 do
	local is_recent = (tonumber(cursor:match('^%d+')) or 0) >= oldest
	local entries = redis.call('XRANGE', KEYS[2], is_recent and '(' .. cursor or oldest, '+', 'COUNT', BATCH)
	for _, entry in ipairs(entries) do
		cursor, page[#page + 1] = entry[1], entry[2][2]
		bytes = bytes + #page[#page]
	end
	if #entries < BATCH then
		break
	elseif bytes >= PAGE_BYTES or #page >= PAGE_ENTRIES then
		result = 1
	end
end
secret = secret or ''
return struct.pack('<I7I4B', now, result, #secret) .. secret .. cursor .. '\0' .. table.concat(page)
