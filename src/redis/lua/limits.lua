-- Decides a batch of requests at one instant of Redis's clock, reading each key once and writing it at most once.
--
-- The one argument has a byte that counts the steps, the steps, and then each operation (op) after a byte with its
-- length. A step is three bytes: a key's index, an op's index, and how many equal requests there are. A count of 0
-- joins the step to the next, as parts of one request.
--
-- The reply is each key's value as it was, then the time, then how many requests were admitted. From those the node
-- works out waits and what remains with the C algorithms, so only what changes a value has a twin here.
--
-- Nothing is written before all is decided, and Redis refuses a script's writes at the first or not at all, so a failed
-- call has no effect.
local call, read, pack, byte = redis.call, struct.unpack, struct.pack, string.byte
local keys, program = KEYS, ARGV[1]
local steps_end = 1 + 3 * byte(program)

local clock = call('TIME')
local now = clock[1] * 1e6 + clock[2]
local reply = call('MGET', unpack(keys))

-- Requests on a bucket at a constant rate whose levels fit in a double. put_plain_bucket() gives the last three.
-- Returns: how many are admitted, and any new value with the millisecond at which it expires.
local function charge_plain(tag, at, level, params, times, bound, ticks, drain)
	if at < now then
		level, at = level - (now - at) * drain, now
		level = level > 0 and level or 0
	end
	local room = bound - level
	if room <= 0 or ticks == 0 then
		return room > 0 and times or 0
	end
	local admitted = (times - 1) * ticks < room and times or (room + -room % ticks) / ticks
	level = level + admitted * ticks
	local empty_at = at + (level + -level % drain) / drain
	return admitted, pack(layout.HEADER, tag, at, level, #params, params), (empty_at + -empty_at % 1000) / 1000
end

-- The usual call has one such op, and one step for each key.
local size, opcode, tag, _, params, bound, ticks, drain = read('<BBBI7Bc0xI7I7I7', program, steps_end + 1)
local key_count, decided, total = #keys, 0, 0
local is_usual = steps_end + 1 + size == #program and steps_end == 1 + 3 * key_count
	and tag <= layout.LEAKY_BUCKET and opcode <= layout.SHADOW_CHARGE and drain > 0

-- A hot key, or a request by itself, needs none of the tables below.
if is_usual and key_count == 1 then
	local stored_tag, at, level, stored_params = tag, 0, 0, params
	if reply[1] and reply[1] ~= '' then
		stored_tag, at, level, stored_params = read(layout.HEADER, reply[1])
	end
	if stored_tag == tag and stored_params == params then
		local admitted, value, expiry = charge_plain(tag, at, level, params, byte(program, 4), bound, ticks, drain)
		if value then
			call('SET', keys[1], value, 'PXAT', string.format('%d', expiry))
		end
		return { reply[1], now, admitted }
	end
end

local values, expiries = { unpack(reply) }, {}
for key = 1, is_usual and key_count or 0 do
	local value, times, stored_tag, at, level, stored_params = values[key], byte(program, 3 * key + 1), tag, 0, 0, params
	if value and value ~= '' then
		stored_tag, at, level, stored_params = read(layout.HEADER, value)
	end
	if stored_tag ~= tag or stored_params ~= params or times == 0 then
		break
	end
	times, values[key], expiries[key] = charge_plain(tag, at, level, params, times, bound, ticks, drain)
	decided, total = key, total + times
end
if 1 + 3 * decided < steps_end then
	total = total + require('steps')(program, decided, now, values, expiries, charge_plain)
end

-- A window's keys expire together, so their expiry is formatted once. A bucket's seldom do.
local format, formatted = string.format, decided < key_count and {}
for key = 1, key_count do
	local expiry = expiries[key]
	if expiry then
		local digits = formatted and formatted[expiry] or format('%d', expiry)
		if formatted then
			formatted[expiry] = digits
		end
		call('SET', keys[key], values[key], 'PXAT', digits)
	end
end

reply[key_count + 1], reply[key_count + 2] = now, total
return reply
