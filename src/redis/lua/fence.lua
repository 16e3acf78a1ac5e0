-- Checks a call's fence (redis/format/fence.h), which is its first key and its last argument, and removes those two.
-- Returns: nil if the call must do nothing. Otherwise a function to call after its other writes, which counts the call
-- and returns the count.
local key, expected = table.remove(KEYS, 1), table.remove(ARGV)
local stored = redis.call('MGET', key)[1] or string.rep('\0', 7)
local rest, writes = stored:sub(8), struct.unpack('<I7', stored)
local does_write, least = struct.unpack('<BI7', expected)
if rest ~= expected:sub(9) or writes < least then
	-- A primary that has become a replica says so only when it is written to.
	redis.call('PEXPIRE', key, '34560000000') -- as the fleet's record
	return nil
end

return function()
	-- A full Redis refuses this only if the call has written nothing else.
	if does_write == 1 and redis.pcall('SET', key, struct.pack('<I7', writes + 1) .. rest, 'KEEPTTL').ok then
		return writes + 1
	end
	return writes
end
