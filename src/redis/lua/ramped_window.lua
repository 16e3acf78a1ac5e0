-- A window's ramp: the twin of core/algorithm/ramped_window.c.
-- Returns: the lowest use of the window that refuses the operation at this time.
local numbers, rate_step = require('numbers'), require('rate_step')

return function(op, tail, now)
	local params, rest = struct.unpack('Bc0', tail)
	local limit = rate_step.limit(params)
	local _, capacity = rate_step.at(limit, rate_step.progress(limit, now), 0)
	return numbers.plain(rate_step.room(limit, capacity, (numbers.read(tail, rest)))) - op.cost + 1
end
