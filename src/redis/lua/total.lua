-- The twin of core/algorithm/total.h. The header has when the open charges lapse, and what is used.
local min, max = math.min, math.max
local TAIL = '<I7I7I7' -- what is added, what is open, and when it was last unused
local LAST_MS = 4611686018427 -- PENSTOCK_TIME_MAX

local function read_tail(value, now)
	if not value then
		return 0, 0, now
	end
	return struct.unpack(TAIL, value, layout.HEADER_BYTES + 1)
end

local function saved(open_until, used, added, open, since)
	if used == 0 and added == 0 then
		return '', 1
	end
	local header = struct.pack(layout.HEADER, layout.TOTAL, open_until, used, 0, '')
	return header .. struct.pack(TAIL, added, open, since), LAST_MS
end

local function plus(amount, more)
	return min(amount + more, layout.COUNT_MAX)
end

local total = {}

-- It is negative if more has been added than is used.
function total.used(value, used)
	return used - read_tail(value)
end

function total.prepare(op, program, now)
	local count, headroom, open_for, marked_end, marked_cost, charged = struct.unpack('<I7I7I7I7I7I7', program, op.from)
	local opcode, cost = op.opcode, op.cost

	function op.apply(value, open_until, used, times)
		local added, open, since = read_tail(value, now)
		if opcode == layout.REFUND then
			if charged ~= 0 and charged < since then
				return 0
			end
			open = now < marked_end and max(open - marked_cost, 0) or open
			return 0, saved(open_until, max(used - cost, 0), added, open, since)
		elseif opcode == layout.OVERDRAW then
			return 0, saved(open_until, plus(used, cost), added, open, since)
		elseif opcode == layout.TOP_UP then
			return 0, saved(open_until, used, plus(added, cost), open, since)
		elseif cost == 0 then
			return times
		end
		local left, admitted = plus(count, added) - headroom - used, 0
		while admitted < times and cost <= left do
			admitted, left = admitted + 1, left - cost
		end
		if admitted == 0 then
			return 0
		elseif open_for > 0 then
			open, open_until = plus(now < open_until and open or 0, admitted * cost), max(open_until, now + open_for)
		end
		return admitted, saved(open_until, used + admitted * cost, added, open, since)
	end
end

return total
