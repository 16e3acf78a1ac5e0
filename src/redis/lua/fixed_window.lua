-- The twin of core/algorithm/fixed_window.h. The header's time is when the window ends.
local pack = struct.pack
local EPOCH, FIRST_REQUEST = 0, 1

local function saved(ends, used, params)
	return pack(layout.HEADER, layout.FIXED_WINDOW, ends, used, #params, params),
		(ends + -ends % 1000) / 1000 + layout.WINDOW_GRACE_MS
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

return function(op, program, now)
	local bound, marked_end, alignment, period, from, first_end, second_end, earliest_end, tail =
		struct.unpack('<I7I7BI7I7I7I7I7', program, op.from)
	if op.opcode == layout.REFUND then
		function op.apply(value, ends, used)
			if marked_end ~= 0 and ends ~= marked_end then
				return 0
			end
			return 0, saved(ends, math.max(used - op.cost, 0), (select(4, struct.unpack(layout.HEADER, value))))
		end
		return
	end

	local new_end = window_end(now, alignment, period, from, first_end, second_end)
	if not new_end then
		function op.apply()
			return 0
		end
		return
	end
	new_end = new_end > earliest_end and new_end or earliest_end
	local check, params = require('window')(op, bound, program, tail, now), op.params

	function op.migrate(_, ends, used)
		return saved(now < ends and new_end or ends, used, params)
	end

	function op.apply(_, ends, used, times)
		if now >= ends then
			ends, used = new_end, 0
		end
		local admitted, added = check(used, times)
		if not added then
			return admitted
		end
		return admitted, saved(ends, used + added, params)
	end
end
