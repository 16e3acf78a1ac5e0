-- Runs the steps of a call that the fast paths of limits.lua do not cover.
local read = struct.unpack

-- The twin of ps_window_reset(). `value` is false if the key is simply to be removed.
-- Returns: the value and its expiry.
local function reset(value)
	if value then
		local tag, time, _, params, records = read(layout.HEADER, value)
		if tag == layout.FIXED_WINDOW then
			time = time + 1
			return struct.pack(layout.HEADER, tag, time, 0, #params, params),
				(time + -time % 1000) / 1000 + layout.WINDOW_GRACE_MS
		elseif tag == layout.SLIDING_WINDOW and records < #value then
			return require('sliding_window').reset(value, time)
		end
	end
	return '', 1
end

-- The module of an op's algorithm reads the program from `from` to `to`, and gives the op two functions:
--   apply(value, time, amount, times, tag), which returns as charge_plain does;
--   migrate(value, time, amount), which returns the value under the op's parameters, and its expiry.
-- A bucket's op starts with only `plain`, the figures for charge_plain, and gets the functions when it needs them.
local function read_ops(program, next_op, now)
	local ops = {}
	while next_op < #program do
		local size, opcode, tag, cost, params, position = read('<BBBI7Bc0', program, next_op)
		next_op = next_op + 1 + size
		local op = { opcode = opcode, tag = tag, cost = cost, params = params, from = position, to = next_op - 1 }
		if opcode == layout.RESET then
			function op.apply(value, _, _, _, stored_tag)
				return 0, reset(stored_tag == tag and cost == 0 and value)
			end
		elseif tag == layout.FIXED_WINDOW then
			require('fixed_window')(op, program, now)
		elseif tag == layout.SLIDING_WINDOW then
			require('sliding_window').prepare(op, program, now)
		elseif tag == layout.TOTAL then
			require('total').prepare(op, program, now)
		else
			op.plain = { read('<xI7I7I7', program, position) }
		end
		ops[#ops + 1] = op
	end
	return ops
end

-- Goes on after the first `decided` steps, and changes `values`. Those that get an expiry are to be written.
-- Returns: how many requests it admits.
return function(program, decided, now, values, expiries, charge_plain)
	local steps_end = 1 + 3 * program:byte()
	local steps, ops, charges = { program:byte(1, steps_end) }, read_ops(program, steps_end + 1, now), {}

	local function check(key, op, times)
		local value, opcode, tag, params, plain = values[key], op.opcode, op.tag, op.params, op.plain
		local stored_tag, time, amount, stored_params = tag, 0, 0, params
		if value and value ~= '' then
			stored_tag, time, amount, stored_params = read(layout.HEADER, value)
		elseif opcode == layout.REFUND then
			return 0
		else
			value = nil
		end
		if plain and stored_tag == tag and stored_params == params and opcode <= layout.SHADOW_CHARGE and plain[3] > 0 then
			return charge_plain(tag, time, amount, params, times, plain[1], plain[2], plain[3])
		elseif stored_tag ~= tag and stored_tag ~= tag + layout.LONG and opcode ~= layout.RESET then
			return 0 -- it has been migrated, or a later version wrote it: leave it alone
		elseif not op.apply then
			require('bucket')(op, program, now)
		end
		if stored_params ~= params and op.migrate and opcode ~= layout.REFUND then
			value, expiries[key] = op.migrate(value, time, amount)
			values[key], stored_tag, time, amount = value, read(layout.HEADER, value)
		end
		return op.apply(value, time, amount, times, stored_tag)
	end

	-- Charges all the parts of one request, or none. Returns: 1 if it is admitted, and the position of its last step.
	local function check_together(position)
		local admitted, charged = 1, 0
		while true do
			local key, op = steps[position] + 1, ops[steps[position + 1] + 1]
			local allowed, value, expiry = check(key, op, 1)
			if allowed == 0 and op.opcode == layout.CHARGE then
				admitted = 0
			end
			if value and allowed == 0 then
				values[key], expiries[key] = value, expiry
			elseif value then
				charges[charged + 1], charges[charged + 2], charges[charged + 3], charged = key, value, expiry, charged + 3
			end
			if steps[position + 2] > 0 then
				break
			end
			position = position + 3
		end
		for i = 1, admitted * charged, 3 do
			values[charges[i]], expiries[charges[i]] = charges[i + 1], charges[i + 2]
		end
		return admitted, position
	end

	local position, total = 2 + 3 * decided, 0
	while position < steps_end do
		local key, times, admitted, value, expiry = steps[position] + 1, steps[position + 2]
		if times == 0 then
			admitted, position = check_together(position)
		else
			admitted, value, expiry = check(key, ops[steps[position + 1] + 1], times)
			if value then
				values[key], expiries[key] = value, expiry
			end
		end
		position, total = position + 3, total + admitted
	end
	return total
end
