-- The bucket operations that limits.lua does not do itself. They go to fast_variable_bucket.lua where doubles are exact
-- enough, and else to exact_bucket.lua.
return function(op, program, now)
	local never, tail = op.plain[1] == 0, program:sub(op.plain[4], op.to)
	local charge = op.opcode <= layout.SHADOW_CHARGE and not never and require('fast_variable_bucket')(op, tail, now)
	local exact_apply, exact_migrate

	local function load_exact()
		if not exact_apply then
			exact_apply, exact_migrate = require('exact_bucket').prepare(op, tail, never, now)
		end
	end

	function op.migrate(value)
		load_exact()
		return exact_migrate(value)
	end

	function op.apply(value, at, amount, times, tag)
		if charge and (not value or tag ~= op.tag) then
			local admitted, charged, expiry = charge(value, at, amount, times)
			if admitted then
				return admitted, charged, expiry
			end
		end
		load_exact()
		return exact_apply(value, times)
	end
end
