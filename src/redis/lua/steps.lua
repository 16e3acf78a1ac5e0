-- Any steps of a call of limits.lua.
local read = struct.unpack

-- An ask's algorithm, whose part of the program is `from` to `to`, gives it:
--   apply(value, time, amount, times, tag), which returns as take_plain does;
--   carry(value, time, amount), which returns the value under the ask's terms, and its expiry.
-- A bucket has `plain` at once, and those when it first needs them.
local function read_asks(program, next_ask, now)
	local asks = {}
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
	return asks
end

-- Goes on after the first `decided` steps, and changes `values`. Those that get an expiry are to be written.
-- Returns: how many requests it admits.
return function(program, decided, now, values, expiries, take_plain)
	local steps_end = 1 + 3 * program:byte()
	local steps, asks, charges = { program:byte(1, steps_end) }, read_asks(program, steps_end + 1, now), {}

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

	local position, total = 2 + 3 * decided, 0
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
	return total
end
