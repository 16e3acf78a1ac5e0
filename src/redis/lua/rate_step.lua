-- The twin of core/algorithm/rate_step.h. Time is a ramp's `progress`: nanoseconds since its start. A `lasts` of nil is
-- for ever.
local numbers = require('numbers')
local multiply, divide, divide_up, scale = numbers.multiply, numbers.divide, numbers.divide_up, numbers.scale
local less, least, greatest = numbers.less, numbers.least, numbers.greatest
local STEPS = 100

local rate_step = {}

-- A limit from its stored parameters, as format/value.c writes them.
function rate_step.limit(params, is_bucket, leaky)
	local unit, drain, capacity, warmup, cold_factor, over, start_s, start_ns, from = numbers.read(params, 1)
	return {
		params = params, is_bucket = is_bucket, leaky = leaky, unit = unit, drain = drain, capacity = capacity,
		is_variable = warmup ~= nil, warmup = warmup ~= 0 and warmup or nil, cold_factor = cold_factor or 1,
		over = over, start_us = over and start_s * 1e6, start_ns = start_ns, from = from,
	}
end

function rate_step.progress(limit, time_us)
	if not limit.over then
		return 0
	end
	-- Long after the ramp, the exact figure would be wide for nothing.
	local elapsed_us = time_us - limit.start_us
	if elapsed_us > 0 and less(divide(limit.over, 1000) + 2e6, elapsed_us) then
		return limit.over
	end
	return multiply(elapsed_us, 1000) - limit.start_ns
end

local function step_at(progress, span)
	return less(progress, span) and scale(greatest(progress, 0), STEPS, span) or STEPS
end

local function step_starts(step, span)
	return divide_up(multiply(step, span), STEPS)
end

local function until_next_step(step, progress, span)
	return step < STEPS and step_starts(step + 1, span) - progress or nil
end

local function ramp_step_at(limit, progress)
	if not limit.over or not less(progress, limit.over) then
		return limit.drain, limit.capacity
	end
	local step = step_at(progress, limit.over)
	local drain = limit.from + multiply(divide(limit.drain - limit.from, STEPS), step)
	local share = scale(limit.capacity, drain, limit.drain)
	local capacity = limit.is_bucket and drain ~= 0 and greatest(share, 1) or share
	return drain, capacity, until_next_step(step, progress, limit.over)
end

-- Returns: the drain, the capacity, how long they last, and the capacity if the key were warm.
function rate_step.at(limit, progress, warmth, cooling)
	local drain, capacity, lasts = ramp_step_at(limit, progress)
	if not limit.warmup then
		return drain, capacity, lasts, capacity
	end
	local step = step_at(warmth, limit.warmup)
	local whole, part = STEPS * limit.cold_factor, STEPS + (limit.cold_factor - 1) * step
	local share = limit.leaky and scale(capacity, part, whole) or scale(capacity, step, STEPS)
	local holds
	if not cooling then
		holds = until_next_step(step, warmth, limit.warmup)
	elseif step > 0 then
		holds = warmth - step_starts(step, limit.warmup) + 1
	end
	return multiply(divide(drain, whole), part), least(capacity, greatest(share, 1)),
		lasts and holds and least(lasts, holds) or lasts or holds, capacity
end

function rate_step.room(limit, capacity, headroom)
	return headroom == 0 and capacity or capacity - scale(least(headroom, limit.capacity), capacity, limit.capacity)
end

return rate_step
