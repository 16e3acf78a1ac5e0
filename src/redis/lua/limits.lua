-- Decides a batch of requests at one instant of Redis's clock, reading each key once and writing it at most once.
--
-- The one argument has a byte that counts the steps, the steps, and then each ask after a byte with its length. A step
-- is three bytes: a key's index, an ask's index, and how many equal requests there are. A count of 0 joins it to the
-- next, as parts of one request.
--
-- The reply is each key's value as it was, then the time, then how many requests were admitted. From those the node
-- works out waits and what remains with the C algorithms, so only what changes a value has a twin here.
--
-- Each table and closure costs about as much as deciding a request, so the usual path makes very few.
local call, read, pack, byte = redis.call, struct.unpack, struct.pack, string.byte
local keys, program = KEYS, ARGV[1]
local key_count, steps_end = #keys, 1 + 3 * byte(program)

local clock = call('TIME')
local now = clock[1] * 1e6 + clock[2]
local reply = call('MGET', unpack(keys))

-- By the algorithm, an ask also gets:
--   apply(value, time, amount, times, tag), which returns how many it admits, and any new value with its expiry;
--   carry(value, time, amount), which returns the value under the ask's terms, and its expiry.
local asks, next_ask = {}, steps_end + 1
while next_ask < #program do
	local size, action, tag, cost, terms, position = read('<BBBI7Bc0', program, next_ask)
	next_ask = next_ask + 1 + size
	local ask = { action = action, tag = tag, cost = cost, terms = terms, from = position, to = next_ask - 1 }
	if action == layout.RESET then
		ask.apply = function()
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
local total, fits, charges, charge_count = 0, true, nil, 0
for position = 2, steps_end, 3 do
	local key, index, count = byte(program, position, position + 2)
	key = key + 1
	local ask, value, times = asks[index + 1], values[key], count == 0 and 1 or count
	local action, terms, plain = ask.action, ask.terms, ask.plain
	local tag, time, amount, admitted, charged, expiry = ask.tag, 0, 0, 0, nil, nil

	local applies = action ~= layout.REFUND
	if not value or value == '' then
		value = nil
	else
		local stored_terms
		tag, time, amount, stored_terms = read(layout.HEADER, value)
		-- Another tag is a later version's, and is left alone.
		applies = tag == ask.tag or tag == ask.tag + layout.LONG or action == layout.RESET
		if stored_terms ~= terms and applies and action ~= layout.REFUND then
			if not ask.apply then
				require('bucket')(ask, program, now)
			end
			if ask.carry then
				value, expiries[key] = ask.carry(value, time, amount)
				values[key], tag, time, amount = value, read(layout.HEADER, value)
			end
		end
	end

	if applies and plain and plain[3] > 0 and tag == ask.tag and action <= layout.SHADOW_TAKE then
		-- A bucket at a constant rate whose levels fit in a double: see put_plain_bucket().
		local bound, ticks, drain = plain[1], plain[2], plain[3]
		if time < now then
			amount, time = amount - (now - time) * drain, now
			amount = amount > 0 and amount or 0
		end
		local room = bound - amount
		if room > 0 then
			admitted = (times - 1) * ticks < room and times or (room + -room % ticks) / ticks
		end
		if admitted > 0 and ticks > 0 then
			amount = amount + admitted * ticks
			local empty_at = time + (amount + -amount % drain) / drain
			charged, expiry = pack(layout.HEADER, tag, time, amount, #terms, terms), (empty_at + -empty_at % 1000) / 1000
		end
	elseif applies then
		if not ask.apply then
			require('bucket')(ask, program, now)
		end
		admitted, charged, expiry = ask.apply(value, time, amount, times, tag)
	end

	-- The parts of one request are charged all or none, once the last is judged.
	if count > 0 and (position == 2 or byte(program, position - 1) > 0) then
		total = total + admitted
	else
		fits = fits and (admitted > 0 or action ~= layout.TAKE)
		if charged and admitted > 0 then
			charges = charges or {}
			charges[charge_count + 1], charges[charge_count + 2], charges[charge_count + 3] = key, charged, expiry
			charge_count, charged = charge_count + 3, nil
		end
		if count > 0 then
			for i = 1, fits and charge_count or 0, 3 do
				values[charges[i]], expiries[charges[i]] = charges[i + 1], charges[i + 2]
			end
			total, fits, charge_count = total + (fits and 1 or 0), true, 0
		end
	end
	if charged then
		values[key], expiries[key] = charged, expiry
	end
end

-- Nothing above writes, and Redis refuses a script's writes at the first or not at all, so a failed call has no effect.
local spelled = {}
for key = 1, key_count do
	local expiry = expiries[key]
	if expiry then
		local digits = spelled[expiry]
		if not digits then
			digits = string.format('%d', expiry)
			spelled[expiry] = digits
		end
		call('SET', keys[key], values[key], 'PXAT', digits)
	end
end

reply[key_count + 1], reply[key_count + 2] = now, total
return reply
