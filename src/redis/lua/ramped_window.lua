-- A window's ramp: the twin of core/algorithm/ramped_window.c. Returns: the lowest use that refuses the ask at this time.
local numbers, pace = require('numbers'), require('pace')

return function(ask, tail, now)
	local terms, rest = struct.unpack('Bc0', tail)
	local limit = pace.limit(terms)
	local _, capacity = pace.at(limit, pace.progress(limit, now), 0)
	return numbers.plain(pace.room(limit, capacity, (numbers.read(tail, rest)))) - ask.cost + 1
end
