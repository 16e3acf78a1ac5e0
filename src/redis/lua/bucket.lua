-- What limits.lua does not do for a bucket itself goes to plain_course where doubles suffice, and else to exact_bucket.
return function(ask, program, now)
	local never, tail = ask.plain[1] == 0, program:sub(ask.plain[4], ask.to)
	local take = ask.action <= layout.SHADOW_TAKE and not never and require('plain_course')(ask, tail, now)
	local exact_apply, exact_carry

	local function load_exact()
		if not exact_apply then
			exact_apply, exact_carry = require('exact_bucket').prepare(ask, tail, never, now)
		end
	end

	function ask.carry(value)
		load_exact()
		return exact_carry(value)
	end

	function ask.apply(value, at, amount, times, tag)
		if take and (not value or tag ~= ask.tag) then
			local admitted, charged, expiry = take(value, at, amount, times)
			if admitted then
				return admitted, charged, expiry
			end
		end
		load_exact()
		return exact_apply(value, times)
	end
end
