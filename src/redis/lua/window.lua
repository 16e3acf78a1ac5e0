-- What the two windows have in common. Their times are whole microseconds and their counts fit in a double.
-- Returns: a function that takes what is used and the number of requests, and returns how many are admitted and the
-- cost to record, if any.
return function(op, bound, program, position, now)
	local cost = op.cost
	if op.opcode == layout.OVERDRAW then
		return function(used)
			return 0, math.min(cost, layout.COUNT_MAX - used)
		end
	end
	if position <= op.to then
		bound = require('ramped_window')(op, program:sub(position, op.to), now)
	end
	return function(used, times)
		local room, admitted = bound - used, 0
		if room > (times - 1) * cost then
			admitted = times
		else
			while admitted * cost < room do
				admitted = admitted + 1
			end
		end
		return admitted, admitted * cost > 0 and admitted * cost
	end
end
