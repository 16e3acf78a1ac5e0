-- Decides a batch of requests at one instant of Redis's clock, reading each key once and writing it at most once.
--
-- The one argument has a byte that counts the steps, the steps, and then each ask after a byte with its length. A step
-- is three bytes: a key's index, an ask's index, and how many equal requests there are. A count of 0 joins it to the
-- next, as parts of one request.
--
-- The reply is each key's value as it was, then the time, then how many requests were admitted. From those the node
-- works out waits and what remains with the C algorithms, so only what changes a value has a twin here.
--
-- Nothing is written before all is decided, and Redis refuses a script's writes at the first or not at all, so a failed
-- call has no effect.
local call, read, pack = redis.call, struct.unpack, struct.pack
local keys, program = KEYS, ARGV[1]
local steps_end = 1 + 3 * program:byte()

local clock = call('TIME')
local now = clock[1] * 1e6 + clock[2]
local reply = call('MGET', unpack(keys))

-- Requests on a bucket at a constant rate whose levels fit in a double. put_plain_bucket() gives the last three.
-- Returns: how many are admitted, and any new value with the millisecond at which it expires.
local function take_plain(tag, at, level, terms, times, bound, ticks, drain)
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
	return admitted, pack(layout.HEADER, tag, at, level, #terms, terms), (empty_at + -empty_at % 1000) / 1000
end

-- A hot key, or a request by itself, is one step. The tables and closures below would be a third of such a call.
if steps_end == 4 then
	local times, action, tag, _, terms, bound, ticks, drain = read('<xxxBxBBI7Bc0xI7I7I7', program)
	local stored_tag, at, level, stored_terms = tag, 0, 0, terms
	if reply[1] and reply[1] ~= '' then
		stored_tag, at, level, stored_terms = read(layout.HEADER, reply[1])
	end
	if tag <= layout.LEAKY_BUCKET and action <= layout.SHADOW_TAKE and drain > 0
			and stored_tag == tag and stored_terms == terms then
		local admitted, value, expiry = take_plain(tag, at, level, terms, times, bound, ticks, drain)
		if value then
			call('SET', keys[1], value, 'PXAT', string.format('%d', expiry))
		end
		return { reply[1], now, admitted }
	end
end

-- An ask's algorithm, whose part of the program is `from` to `to`, gives it:
--   apply(value, time, amount, times, tag), which returns as take_plain does;
--   carry(value, time, amount), which returns the value under the ask's terms, and its expiry.
-- A bucket has `plain` at once, and those when it first needs them.
local asks, next_ask = {}, steps_end + 1
while next_ask < #program do
	local size, action, tag, cost, terms, position = read('<BBBI7Bc0', program, next_ask)
	next_ask = next_ask + 1 + size
	local ask = { action = action, tag = tag, cost = cost, terms = terms, from = position, to = next_ask - 1 }
	if action == layout.RESET then
		function ask.apply()
			return 0, '', 1
		end
	elseif tag == layout.FIXED_WINDOW then
		require('fixed_window')(ask, program, now)
	elseif tag == layout.SLIDING_WINDOW then
		require('sliding_window').prepare(ask, program, now)
	else
		ask.plain = { read('<xI7I7I7', program, position) }
	end
	asks[#asks + 1] = ask
end

local values, expiries = { unpack(reply) }, {}

local function judge(key, ask, times)
	local value, action, tag, terms, plain = values[key], ask.action, ask.tag, ask.terms, ask.plain
	local stored_tag, time, amount, stored_terms = tag, 0, 0, terms
	if value and value ~= '' then
		stored_tag, time, amount, stored_terms = read(layout.HEADER, value)
	elseif action == layout.REFUND then
		return 0
	else
		value = nil
	end
	if plain and stored_tag == tag and stored_terms == terms and action <= layout.SHADOW_TAKE and plain[3] > 0 then
		return take_plain(tag, time, amount, terms, times, plain[1], plain[2], plain[3])
	elseif stored_tag ~= tag and stored_tag ~= tag + layout.LONG and action ~= layout.RESET then
		return 0 -- it has moved, or a later version wrote it: leave it alone
	elseif not ask.apply then
		require('bucket')(ask, program, now)
	end
	if stored_terms ~= terms and ask.carry and action ~= layout.REFUND then
		value, expiries[key] = ask.carry(value, time, amount)
		values[key], stored_tag, time, amount = value, read(layout.HEADER, value)
	end
	return ask.apply(value, time, amount, times, stored_tag)
end

local steps, charges = { program:byte(1, steps_end) }, {}

-- Charges all the parts of one request, or none. Returns: 1 if it is admitted, and the position of its last step.
local function judge_together(position)
	local admitted, charged = 1, 0
	while true do
		local key, ask = steps[position] + 1, asks[steps[position + 1] + 1]
		local allowed, value, expiry = judge(key, ask, 1)
		if allowed == 0 and ask.action == layout.TAKE then
			admitted = 0
		end
		if value and allowed == 0 then
			values[key], expiries[key] = value, expiry
		elseif value then
			charges[charged + 1], charges[charged + 2], charges[charged + 3], charged = key, value, expiry, charged + 3
		end
		if steps[position + 2] > 0 then
			break
		end
		position = position + 3
	end
	for i = 1, admitted * charged, 3 do
		values[charges[i]], expiries[charges[i]] = charges[i + 1], charges[i + 2]
	end
	return admitted, position
end

local position, total = 2, 0
while position < steps_end do
	local key, times, admitted, value, expiry = steps[position] + 1, steps[position + 2]
	if times == 0 then
		admitted, position = judge_together(position)
	else
		admitted, value, expiry = judge(key, asks[steps[position + 1] + 1], times)
		if value then
			values[key], expiries[key] = value, expiry
		end
	end
	position, total = position + 3, total + admitted
end

local spelled = {}
for key = 1, #keys do
	local expiry = expiries[key]
	if expiry then
		local digits = spelled[expiry] or string.format('%d', expiry)
		spelled[expiry] = digits
		call('SET', keys[key], values[key], 'PXAT', digits)
	end
end

reply[#keys + 1], reply[#keys + 2] = now, total
return reply
