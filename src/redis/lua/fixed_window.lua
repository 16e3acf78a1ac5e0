-- The twin of core/algorithm/fixed_window.h. The header's time is when the window ends.
local pack, read, min, max = struct.pack, struct.unpack, math.min, math.max
local EPOCH, FIRST_REQUEST = 0, 1

-- Returns: the use less the top-ups, whether there has been one, and the value's parameters.
local function net_use(value)
	local _, _, used, params, tail = read(layout.HEADER, value)
	return tail < #value and used - read('<I7', value, tail) or used, tail < #value, params
end

local function saved(ends, used, is_topped_up, params)
	local value = pack(layout.HEADER, layout.FIXED_WINDOW, ends, used > 0 and used or 0, #params, params)
	return is_topped_up and value .. pack('<I7', max(-used, 0)) or value,
		(ends + -ends % 1000) / 1000 + layout.WINDOW_GRACE_MS
end

local function lowered(used, amount, lowest)
	return min(used, max(used - amount, lowest))
end

-- A calendar comes as the two windows that the node expects Redis's clock to be in. Returns: nil if it is in neither.
local function window_end(now, alignment, period, from, first_end, second_end)
	if alignment == EPOCH then
		return now - now % period + period
	elseif alignment == FIRST_REQUEST then
		return now + period
	elseif now >= from and now < second_end then
		return now < first_end and first_end or second_end
	end
end

local function refuse()
	return 0
end

return function(op, program, now)
	local room, marked_end, alignment, period, from, first_end, second_end, earliest_end, tail =
		read('<I7I7BI7I7I7I7I7', program, op.from)
	if op.opcode == layout.REFUND then
		function op.apply(value, ends)
			if marked_end ~= 0 and ends ~= marked_end then
				return 0
			end
			local used, is_topped_up, params = net_use(value)
			used = lowered(used, op.cost, marked_end ~= 0 and is_topped_up and -layout.CREDIT_MAX or 0)
			return 0, saved(ends, used, is_topped_up, params)
		end
		return
	end

	local new_end = window_end(now, alignment, period, from, first_end, second_end)
	if not new_end then
		op.apply = refuse
		return
	end
	new_end = new_end > earliest_end and new_end or earliest_end
	local check, params = require('window')(op, room, program, tail, now), op.params
	local plain_bytes, tops_up = layout.HEADER_BYTES + #params, op.opcode == layout.TOP_UP

	function op.migrate(value, ends)
		local used, is_topped_up = net_use(value)
		return saved(now < ends and new_end or ends, used, is_topped_up, params)
	end

	if marked_end ~= 0 and marked_end <= now then
		op.apply = refuse
		return
	end

	function op.apply(value, ends, used, times)
		local is_topped_up = false
		if now >= ends then
			ends, used = marked_end ~= 0 and marked_end or new_end, 0
		elseif #value > plain_bytes then
			used, is_topped_up = net_use(value)
		end
		if tops_up then
			return 0, saved(ends, lowered(used, op.cost, -layout.CREDIT_MAX), true, params)
		end
		local admitted, added = check(used, times)
		if not added then
			return admitted
		end
		return admitted, saved(ends, used + added, is_topped_up, params)
	end
end
