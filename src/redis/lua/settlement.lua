-- Ends a receipt once: see redis/store/settlement.h. The first argument has the receipt's index in its block, a
-- lifetime in milliseconds, and a block of marks to add. The last key is that block. With an index beyond the block,
-- the marks are added without a test. Otherwise the call has a fence, and its other keys and arguments are for
-- migration.lua, which runs only if the receipt's marks allow it.
--
-- The reply is the receipt's marks as they were. If migration.lua ran, its reply follows as fenced.lua would give it.
local BLOCK, VERSION, WORDS = '<BI7i4i4i4i4i4i4i4i4', 1, 8 -- the version, the expiry in milliseconds, the marks
local REFUNDS, DONE = 2, 4

local added = { struct.unpack(BLOCK, table.remove(ARGV, 1)) }
local index, lifetime = added[1], added[2]
local is_test = index < 8 * WORDS
local count_write = is_test and run('fence', KEYS, ARGV)
if is_test and not count_write then
	return redis.error_reply(layout.FENCED)
end

local key = table.remove(KEYS)
local stored = redis.call('MGET', key)[1]
if stored and stored:byte() ~= VERSION then
	return redis.error_reply('PENSTOCK ended receipts are stored in a format that this version does not know')
end
local block = stored and { struct.unpack(BLOCK, stored) } or { VERSION, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

local function marks_in(words)
	return is_test and bit.band(bit.rshift(words[3 + math.floor(index / 8)], index % 8 * 4), 15) or 0
end

local old, new = marks_in(block), marks_in(added)
if is_test and new == 0 or bit.band(old, DONE) ~= 0 or old ~= 0 and bit.band(bit.bxor(old, new), REFUNDS) ~= 0 then
	return { old }
end

block[2] = math.max(block[2], redis.call('TIME')[1] * 1000 + lifetime)
for word = 3, 2 + WORDS do
	block[word] = bit.bor(block[word], added[word])
end
redis.call('SET', key, struct.pack(BLOCK, unpack(block, 1, 2 + WORDS)), 'PXAT', string.format('%d', block[2]))
local reply = KEYS[1] and run(ARGV[2] and 'migration' or 'limits', KEYS, ARGV) or {}
reply[#reply + 1] = is_test and count_write() or nil
return { old, reply }
