-- limits.lua, for keys whose rule has lately had another form: see redis/fleet/schemas.h. First, what each such key has used
-- in the other forms is charged afresh in this one, and taken from there.
--
-- After the keys and the argument of limits.lua come the other forms' keys, and a list with an entry for each: the
-- index of the key that it belongs to, its kind, whether nodes need to be told of the new form, and that form.
local ENTRY, KIND_IN_FORM = '<BBBc25', 9
local NOTICE_MS = '5000' -- a node hears of a new form within a second

local program, entries = ARGV[1], ARGV[2]
local key_count = #KEYS - #entries / struct.size(ENTRY)
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

-- Returns: nil if the value is a later version's.
local function used_by(value, algorithm)
	if not value or value == '' or value:byte() == layout.MOVED then
		return 0
	end
	local tag, time, amount = struct.unpack(layout.HEADER, value)
	if tag ~= algorithm and tag ~= algorithm + layout.LONG then
		return nil
	elseif tag == layout.FIXED_WINDOW then
		return now < time and amount or 0
	elseif tag == layout.SLIDING_WINDOW then
		return require('sliding_window').used(value, time, amount, now)
	end
	return require('exact_bucket').used(value, algorithm == layout.LEAKY_BUCKET, now)
end

-- Rounded up, so that nothing is forgiven.
local function in_decimals(amount, old, new)
	local numbers = require('numbers')
	local scaled = numbers.divide_up(numbers.multiply(amount, 10 ^ new), 10 ^ old)
	return math.min(numbers.plain(scaled), layout.COUNT_MAX)
end

-- Each key's first ask, which has its terms.
local asks, first_asks, steps_end = {}, {}, 1 + 3 * program:byte()
local next_ask = steps_end + 1
while next_ask < #program do
	asks[#asks + 1], next_ask = struct.unpack('Bc0', program, next_ask)
end
for position = steps_end - 2, 2, -3 do
	local key, index = program:byte(position, position + 1)
	first_asks[key] = asks[index + 1]
end

-- Returns: whether it is recorded.
local function overdraw(key, ask, amount)
	local charge = struct.pack('<BBBBBBBI7', 1, 0, 0, 1, #ask, layout.OVERDRAW, ask:byte(2), amount) .. ask:sub(10)
	return run('limits', { key }, { charge })[1] ~= redis.call('MGET', key)[1]
end

local values, position = redis.call('MGET', unpack(KEYS)), 1
for other = key_count + 1, #KEYS do
	local index, old_kind, is_news, form
	index, old_kind, is_news, form, position = struct.unpack(ENTRY, entries, position)
	local key, ask = KEYS[index + 1], first_asks[index]
	if values[index + 1] and values[index + 1]:byte() == layout.MOVED then
		values[index + 1] = false
		redis.call('SET', key, '', 'PXAT', '1')
	end
	local used = used_by(values[other], layout.TOKEN_BUCKET + (old_kind - old_kind % 16) / 16)
	local has_left = used == 0 and is_news == 1
	if used and used > 0 then
		local amount = in_decimals(used, old_kind % 16, form:byte(KIND_IN_FORM) % 16)
		has_left = ask:byte() == layout.RESET or overdraw(key, ask, amount)
	end
	if has_left then
		redis.call('SET', KEYS[other], struct.pack(layout.HEADER, layout.MOVED, 0, 0, #form, form), 'PX', NOTICE_MS)
	end
end

return run('limits', { unpack(KEYS, 1, key_count) }, ARGV)
