-- limits.lua, for keys whose rule has lately had another schema: see redis/fleet/schemas.h. It first charges each such
-- key with what it has used under the other schemas, and removes that from there.
--
-- The other schemas' keys follow the keys of limits.lua. A second argument has an entry for each of them: the index of
-- the key that it migrates to, its kind, whether other nodes need to be told of the new schema, and that schema.
local ENTRY, KIND_IN_SCHEMA = '<BBBc25', 9
local NOTICE_MS = '5000' -- a node hears of a new schema within a second

local program, entries = ARGV[1], ARGV[2]
local key_count = #KEYS - #entries / struct.size(ENTRY)
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

-- Returns: nil if the value was written by a later version.
local function used_by(value, algorithm)
	if not value or value == '' or value:byte() == layout.MOVED then
		return 0
	end
	local tag, time, amount = struct.unpack(layout.HEADER, value)
	if tag ~= algorithm and tag ~= algorithm + layout.LONG then
		return nil
	elseif tag == layout.FIXED_WINDOW then
		return now < time and amount or 0
	elseif tag == layout.TOTAL then
		return require('total').used(value, amount)
	elseif tag == layout.SLIDING_WINDOW then
		return require('sliding_window').used(value, time, amount, now)
	end
	return require('exact_bucket').used(value, algorithm == layout.LEAKY_BUCKET, now)
end

-- Use is rounded up and a restock down, so that nothing is forgiven. Returns: the size of the amount.
local function in_decimals(amount, old, new)
	local numbers = require('numbers')
	local divide = amount > 0 and numbers.divide_up or numbers.divide
	local scaled = divide(numbers.multiply(math.abs(amount), 10 ^ new), 10 ^ old)
	return math.min(numbers.plain(scaled), layout.COUNT_MAX)
end

-- Each key's first operation, which has its limit's parameters.
local ops, first_ops, steps_end = {}, {}, 1 + 3 * program:byte()
local next_op = steps_end + 1
while next_op < #program do
	ops[#ops + 1], next_op = struct.unpack('Bc0', program, next_op)
end
for position = steps_end - 2, 2, -3 do
	local key, index = program:byte(position, position + 1)
	first_ops[key] = ops[index + 1]
end

-- Returns: whether it is recorded.
local function adjust(key, op, opcode, amount)
	local charge = struct.pack('<BBBBBBBI7', 1, 0, 0, 1, #op, opcode, op:byte(2), amount) .. op:sub(10)
	return run('limits', { key }, { charge })[1] ~= redis.call('MGET', key)[1]
end

local values, position = redis.call('MGET', unpack(KEYS)), 1
for other = key_count + 1, #KEYS do
	local index, old_kind, is_recent, schema
	index, old_kind, is_recent, schema, position = struct.unpack(ENTRY, entries, position)
	local key, op = KEYS[index + 1], first_ops[index]
	if values[index + 1] and values[index + 1]:byte() == layout.MOVED then
		values[index + 1] = false
		redis.call('SET', key, '', 'PXAT', '1')
	end
	local used = used_by(values[other], layout.TOKEN_BUCKET + (old_kind - old_kind % 16) / 16)
	if used and used < 0 and op:byte(2) ~= layout.TOTAL then
		used = 0 -- only a total takes a restock over
	end
	local has_left = used == 0 and is_recent == 1
	if used and used ~= 0 then
		local amount = in_decimals(used, old_kind % 16, schema:byte(KIND_IN_SCHEMA) % 16)
		local opcode = used > 0 and layout.OVERDRAW or layout.TOP_UP
		has_left = op:byte() == layout.RESET or amount == 0 or adjust(key, op, opcode, amount)
	end
	if has_left then
		redis.call('SET', KEYS[other], struct.pack(layout.HEADER, layout.MOVED, 0, 0, #schema, schema), 'PX', NOTICE_MS)
	end
end

return run('limits', { unpack(KEYS, 1, key_count) }, ARGV)
