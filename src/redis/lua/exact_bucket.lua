-- Everything that buckets do, in exact arithmetic of any width. Refunds and changes of limit are the twins of
-- core/algorithm/refund.c and core/algorithm/migrate.c.
local numbers, rate_step, variable = require('numbers'), require('rate_step'), require('variable_bucket')
local multiply, divide, divide_up, checked = numbers.multiply, numbers.divide, numbers.divide_up, numbers.checked
local less, least, excess, write = numbers.less, numbers.least, numbers.excess, numbers.write

-- The ticks in one step of a short level: the twin of value_grain().
local function grain(limit)
	if not limit.grain then
		local coarse = numbers.is_wide(multiply(limit.capacity, limit.unit))
		limit.grain = coarse and multiply(divide(limit.unit, 1000), 1000) - limit.unit == 0 and 1000 or 1
	end
	return limit.grain
end

local function stored_limit(value, leaky)
	return rate_step.limit((select(4, struct.unpack(layout.HEADER, value))), true, leaky)
end

local function load(limit, value, now)
	local state = { at = now, level = 0, warmth = 0, queued = 0, busy = 0, change = 0 }
	if not value then
		return state
	end
	local tag, at, level, _, position = struct.unpack(layout.HEADER, value)
	state.at = at
	if tag % 16 < layout.LONG then
		state.level = multiply(level, grain(limit))
	else
		state.level, state.warmth, state.queued, state.busy = numbers.read(value, position)
		state.change = level
	end
	return state
end

-- Returns: nil if the level does not fit the short layout.
local function short_level(limit, level)
	if limit.is_variable or numbers.plain(level) > 1024 * layout.SHORT_LEVELS then
		return nil
	end
	local size = grain(limit)
	local steps = size == 1 and level or divide(level, size)
	local plain = numbers.plain(steps)
	return plain < layout.SHORT_LEVELS and multiply(steps, size) - level == 0 and plain or nil
end

local function millisecond_after(at, span)
	local into_ms = at % 1000
	return (at - into_ms) / 1000 + divide_up(into_ms * 1000 + span, 1e6)
end

-- Returns: the parts of a struct rate_change, or zeros if the key's time is past it.
local function rate_change(state)
	local repeated = state.change % 2
	local until_ms = (state.change - repeated) / 2
	if state.at < until_ms * 1000 then
		return until_ms, repeated
	end
	return 0, 0
end

-- Returns: the value, and the millisecond at which it expires.
local function save(limit, state)
	local tag = limit.leaky and layout.LEAKY_BUCKET or layout.TOKEN_BUCKET
	local until_ms, repeated = rate_change(state)
	local level, tail = until_ms == 0 and short_level(limit, state.level), ''
	if not level then
		tag, level = tag + layout.LONG, 2 * until_ms + repeated
		tail = write(state.level) .. write(state.warmth) .. write(state.queued) .. write(state.busy)
	end
	return struct.pack(layout.HEADER, tag, state.at, level, #limit.params, limit.params) .. tail,
		math.max(millisecond_after(state.at, variable.lifetime(limit, state)), until_ms)
end

local function largest_word()
	return multiply(2 ^ 32, 2 ^ 32) - 1
end

local function highest_level(limit)
	if limit.drain == 0 then
		return multiply(layout.COUNT_MAX, limit.unit)
	end
	local highest = multiply(divide(limit.drain, limit.cold_factor), variable.days(36525 + 366))
	local needed = multiply(limit.capacity, limit.unit) + multiply(limit.drain, variable.days(366))
	return (limit.is_variable or less(largest_word(), needed)) and highest or least(highest, largest_word())
end

local function raise_level(limit, state, ticks)
	state.level = state.level + ticks
	if numbers.is_wide(state.level) then
		state.level = least(state.level, highest_level(limit))
	end
end

local function convert_ticks(ticks, old_unit, unit)
	local whole = divide(ticks, old_unit)
	local rest = ticks - multiply(whole, old_unit)
	whole = numbers.is_wide(whole) and least(whole, largest_word()) or whole
	return multiply(whole, unit) + divide_up(multiply(rest, unit), old_unit)
end

local function same_rate(limit, other)
	return limit.unit - other.unit == 0 and limit.drain - other.drain == 0
end

local function note_change(old, state, now)
	local drained_ms = millisecond_after(state.at, numbers.greatest(variable.lifetime(old, state), 1))
	local until_ms = math.floor(state.change / 2)
	state.change = 2 * math.max(until_ms, drained_ms) + (math.max(state.at, now) < until_ms * 1000 and 1 or 0)
end

local function migrate(limit, value, now)
	local old = stored_limit(value, limit.leaky)
	local state = load(old, value)
	if old.drain ~= 0 and not same_rate(old, limit) then
		note_change(old, state, now)
	end
	variable.advance(old, state, now)
	local used = state.level - variable.floor(old, state)
	if old.warmup and limit.warmup then
		state.warmth = numbers.scale(state.warmth, limit.warmup, old.warmup)
	else
		state.warmth, state.queued, state.busy = 0, 0, 0
	end
	state.level = variable.floor(limit, state)
	raise_level(limit, state, convert_ticks(used, old.unit, limit.unit))
	return save(limit, state)
end

-- The mark's times are nanoseconds after mark.charged, which is in microseconds. With no mark, the latest charges go.
local function refundable_ticks(limit, value, mark, ticks, now)
	local state, present = load(limit, value), load(limit, value)
	variable.advance(limit, present, now)
	local has_queue = limit.leaky or less(multiply(limit.capacity, limit.unit), present.level)
	if not mark then
		return has_queue and 0 or ticks
	end
	if mark.charged > state.at then
		return 0
	end
	local since_charged = multiply(present.at - mark.charged, 1000)
	local is_last = multiply(state.at - mark.charged, 1000) + divide_up(state.level, limit.drain) - mark.ends == 0
	if is_last and mark.charged == state.at then
		return ticks
	end
	if has_queue then
		return is_last and (limit.leaky or less(since_charged, mark.due)) and ticks or 0
	end
	return excess(ticks, multiply(limit.drain, excess(since_charged, mark.due)))
end

local function refund(asked, value, mark, amount, now)
	local limit = stored_limit(value, asked.leaky)
	local state = load(limit, value)
	local _, repeated = rate_change(state)
	if mark and (not same_rate(limit, asked) or repeated == 1 and mark.charged ~= state.at) then
		return 0
	end
	local ticks = refundable_ticks(limit, value, mark, multiply(amount, limit.unit), now)
	state.level = excess(state.level, ticks)
	return 0, save(limit, state)
end

local function charge(limit, value, op, times, now)
	local state, admitted = load(limit, value, now), 0
	variable.advance(limit, state, now)
	while admitted < times and variable.charge(limit, state, op) do
		admitted = admitted + 1
		state.level, state.busy = checked(state.level), checked(state.busy)
	end
	if op.cost ~= 0 and (admitted > 0 or (value and limit.warmup)) then
		return admitted, save(limit, state)
	end
	return admitted
end

local exact_bucket = {}

-- In whole units, rounded up.
function exact_bucket.used(value, leaky, now)
	local limit = stored_limit(value, leaky)
	local state = load(limit, value)
	variable.advance(limit, state, now)
	return math.min(numbers.plain(divide_up(state.level - variable.floor(limit, state), limit.unit)), layout.COUNT_MAX)
end

-- Returns: the function that applies the operation, and the one that migrates a value to its limit.
function exact_bucket.prepare(op, tail, never, now)
	local limit = rate_step.limit(op.params, true, op.tag == layout.LEAKY_BUCKET)
	local cost = checked(op.cost)
	local first, second, third = numbers.read(tail, 1)
	local function apply(value, times)
		if op.opcode == layout.REFUND then
			local mark = first ~= 0 and { charged = numbers.plain(first), due = second, ends = third }
			return refund(limit, value, mark, cost, now)
		elseif op.opcode == layout.OVERDRAW then
			local state = load(limit, value, now)
			variable.advance(limit, state, now)
			raise_level(limit, state, multiply(cost, limit.unit))
			return 0, save(limit, state)
		elseif op.opcode == layout.TOP_UP then
			local state = load(limit, value, now)
			variable.advance(limit, state, now)
			state.level = numbers.greatest(excess(state.level, multiply(cost, limit.unit)), variable.floor(limit, state))
			return 0, save(limit, state)
		elseif never then
			return 0
		end
		return charge(limit, value, { cost = cost, headroom = first, max_wait = second }, times, now)
	end
	return apply, function(value)
		return migrate(limit, value, now)
	end
end

return exact_bucket
