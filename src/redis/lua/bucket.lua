-- Requests on a bucket at a constant rate whose levels fit in a double. All else is handed to exact_bucket.
local pack, HEADER = struct.pack, require('layout').HEADER

return function(ask, text, position, now)
	local bound, ticks, drain, tail = struct.unpack('<xI7I7I7', text, position)
	local tag, terms = ask.tag, ask.terms
	local exact_apply, exact_carry

	local function load_exact()
		if not exact_apply then
			exact_apply, exact_carry = require('exact_bucket')(ask, text, tail, bound == 0, now)
		end
	end

	function ask.carry(value)
		load_exact()
		return exact_carry(value)
	end

	function ask.apply(value, at, level, times, stored_tag)
		if drain == 0 or stored_tag ~= tag then
			load_exact()
			return exact_apply(value, at, level, times)
		end
		if at < now then
			level, at = level - (now - at) * drain, now
			level = level > 0 and level or 0
		end
		local admitted = 0
		while admitted < times and level < bound do
			admitted, level = admitted + 1, level + ticks
		end
		if admitted == 0 or ticks == 0 then
			return admitted
		end
		local empty_at = at + (level + -level % drain) / drain
		return admitted, pack(HEADER, tag, at, level, #terms, terms), (empty_at + -empty_at % 1000) / 1000
	end
end
