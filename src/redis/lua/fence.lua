-- Checks a call's fence (redis/format/fence.h), which is its first key and its last argument, and removes those two.
-- Returns: nil if the call must do nothing. Otherwise a function to call after its other writes, which counts the call
-- and returns the count.
local key, expected = table.remove(KEYS, 1), table.remove(ARGV)
local stored = redis.call('MGET', key)[1]
if not stored then
	return nil
end
local rest, writes = stored:sub(8), struct.unpack('<I7', stored)
local does_write, least = struct.unpack('<BI7', expected)
if rest ~= expected:sub(9) or writes < least then
	return nil
end

return function()
	-- A full Redis refuses this only if the call has written nothing else.
	if does_write == 1 and redis.pcall('SET', key, struct.pack('<I7', writes + 1) .. rest, 'KEEPTTL').ok then
		return writes + 1
	end
	return writes
end
