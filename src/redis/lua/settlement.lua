-- Ends a receipt once: see redis/store/settlement.h. The last key is the receipt's block, and the last argument has
-- the receipt's index there, a lifetime in milliseconds, and a block of marks to add. Any keys and arguments before
-- those are for migration.lua, which runs only if the receipt's marks allow it. With an index beyond the block, the
-- marks are added without a test.
--
-- The reply is the receipt's marks as they were, and then the reply of migration.lua if that ran.
local BLOCK, VERSION, WORDS = '<BI7i4i4i4i4i4i4i4i4', 1, 8 -- the version, the expiry in milliseconds, the marks
local REFUNDS, DONE = 2, 4

local key = KEYS[#KEYS]
local added = { struct.unpack(BLOCK, ARGV[#ARGV]) }
local index, lifetime = added[1], added[2]
local stored = redis.call('MGET', key)[1]
if stored and stored:byte() ~= VERSION then
	return redis.error_reply('PENSTOCK ended receipts are stored in a format that this version does not know')
end
local block = stored and { struct.unpack(BLOCK, stored) } or { VERSION, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

local function marks_in(words)
	return bit.band(bit.rshift(words[3 + math.floor(index / 8)], index % 8 * 4), 15)
end

local old = 0
if index < 8 * WORDS then
	old = marks_in(block)
	local new = marks_in(added)
	if new == 0 or bit.band(old, DONE) ~= 0 or old ~= 0 and bit.band(old, REFUNDS) ~= bit.band(new, REFUNDS) then
		return { old }
	end
end

local clock = redis.call('TIME')
block[2] = math.max(block[2], clock[1] * 1000 + lifetime)
for word = 3, 2 + WORDS do
	block[word] = bit.bor(block[word], added[word])
end
redis.call('SET', key, struct.pack(BLOCK, unpack(block, 1, 2 + WORDS)), 'PXAT', string.format('%d', block[2]))
return { old, KEYS[2] and run('migration', { unpack(KEYS, 1, #KEYS - 1) }, { ARGV[1], ARGV[3] and ARGV[2] or '' }) }
