-- Decides a batch of requests at one instant of Redis's clock, reading each key once and writing it at most once.
--
-- The one argument has a byte that counts the steps, the steps, and then each ask after a byte with its length. A step
-- is three bytes: a key's index, an ask's index, and how many equal requests there are. A count of 0 joins it to the
-- next, as parts of one request.
--
-- The reply is each key's value as it was, then the time, then how many requests were admitted. From those the node
-- works out waits and what remains with the C algorithms, so only what changes a value has a twin here.
local layout = require('layout')
local call, read, byte = redis.call, struct.unpack, string.byte
local HEADER, KEYS, ARGV = layout.HEADER, KEYS, ARGV

local clock = call('TIME')
local now = clock[1] * 1e6 + clock[2]
local reply = call('MGET', unpack(KEYS))
local values, expiries = { unpack(reply) }, {}

local function forget()
	return 0, '', 1
end

-- An ask's `apply` returns how many it admits, and the new value with its expiry if there is one.
local steps, asks = ARGV[1], {}
local steps_end = 1 + 3 * byte(steps)
local next_ask = steps_end + 1
while next_ask <= #steps do
	local text
	text, next_ask = read('Bc0', steps, next_ask)
	local action, tag, cost, terms, position = read('<BBI7Bc0', text)
	local ask = { action = action, tag = tag, cost = cost, terms = terms, apply = forget, carry = false }
	if action ~= layout.RESET then
		local module = tag == layout.FIXED_WINDOW and 'fixed_window'
			or tag == layout.SLIDING_WINDOW and 'sliding_window' or 'bucket'
		require(module)(ask, text, position, now)
	end
	asks[#asks + 1] = ask
end

local function judge(key, ask, times)
	local value = values[key]
	if not value or value == '' then
		if ask.action == layout.REFUND then
			return 0
		end
		return ask.apply(nil, 0, 0, times, ask.tag)
	end
	local tag, time, amount, terms = read(HEADER, value)
	if tag ~= ask.tag and tag ~= ask.tag + layout.LONG and ask.action ~= layout.RESET then
		return 0 -- a later version wrote it: leave it alone
	end
	if terms ~= ask.terms and ask.carry and ask.action ~= layout.REFUND then
		value, expiries[key] = ask.carry(value, time, amount)
		values[key] = value
		tag, time, amount = read(HEADER, value)
	end
	return ask.apply(value, time, amount, times, tag)
end

-- Charges all the parts of one request, or none. Returns: 1 if it is admitted, and the position of its last step.
local function judge_together(steps, position)
	local charges, admitted = {}, 1
	while true do
		local key, index, times = byte(steps, position, position + 2)
		local allowed, value, expiry = judge(key + 1, asks[index + 1], 1)
		if allowed == 0 and asks[index + 1].action == layout.TAKE then
			admitted = 0
		end
		if value and allowed == 0 then
			values[key + 1], expiries[key + 1] = value, expiry
		elseif value then
			charges[#charges + 1] = { key + 1, value, expiry }
		end
		if times > 0 then
			break
		end
		position = position + 3
	end
	for i = 1, admitted * #charges do
		local charge = charges[i]
		values[charge[1]], expiries[charge[1]] = charge[2], charge[3]
	end
	return admitted, position
end

local position, total = 2, 0
while position < steps_end do
	local key, index, times = byte(steps, position, position + 2)
	local admitted, value, expiry
	if times == 0 then
		admitted, position = judge_together(steps, position)
	else
		admitted, value, expiry = judge(key + 1, asks[index + 1], times)
		if value then
			values[key + 1], expiries[key + 1] = value, expiry
		end
	end
	position, total = position + 3, total + admitted
end

-- Nothing above writes, and Redis refuses a script's writes at the first or not at all, so a failed call has no effect.
local last_expiry, digits
for key = 1, #KEYS do
	local expiry = expiries[key]
	if expiry then
		if expiry ~= last_expiry then
			last_expiry, digits = expiry, string.format('%d', expiry)
		end
		call('SET', KEYS[key], values[key], 'PXAT', digits)
	end
end

reply[#KEYS + 1], reply[#KEYS + 2] = now, total
return reply
