-- What the two windows have in common. Their times are whole microseconds and their counts fit in a double.
-- `room` is as put_window() writes it.
-- Returns: a function that takes what is used and the number of requests, and returns how many are admitted and the
-- cost to record, if any.
return function(op, room, program, position, now)
	local cost = op.cost
	if op.opcode == layout.OVERDRAW then
		return function(used)
			return 0, math.min(cost, layout.COUNT_MAX - used)
		end
	end
	local bound = room - cost -- the lowest use that refuses; after a top-up, the use may be negative
	if position <= op.to then
		bound = require('ramped_window')(op, program:sub(position, op.to), now)
		room = bound
	end
	bound = room > 0 and bound or -layout.COUNT_MAX
	return function(used, times)
		local left, admitted = bound - used, 0
		if left > (times - 1) * cost then
			admitted = times
		else
			while admitted * cost < left do
				admitted = admitted + 1
			end
		end
		return admitted, admitted * cost > 0 and admitted * cost
	end
end
