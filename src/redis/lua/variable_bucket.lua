-- The twin of core/algorithm/variable_bucket.c, of which a bucket at a constant rate is the simplest case.
-- A state has `at` in microseconds, and its other times in nanoseconds after that.
local numbers, rate_step = require('numbers'), require('rate_step')
local multiply, divide, divide_up, checked = numbers.multiply, numbers.divide, numbers.divide_up, numbers.checked
local less, least, greatest, excess = numbers.less, numbers.least, numbers.greatest, numbers.excess

local bucket = {}

function bucket.days(count)
	return multiply(count, 86400e9)
end

local function projection_of(limit, state)
	return { progress = rate_step.progress(limit, state.at), warmth = state.warmth, level = state.level }
end

local function run_at(limit, projection, drain, span, cooling)
	if projection.level ~= 0 then
		projection.level = excess(projection.level, multiply(drain, span))
	end
	if limit.over then
		projection.progress = checked(projection.progress + span)
	end
	if limit.warmup then
		local warmth = projection.warmth
		projection.warmth = checked(cooling and excess(warmth, span) or least(warmth + span, limit.warmup))
	end
end

local function run(limit, projection, span, cooling)
	while span ~= 0 do
		local drain, _, lasts = rate_step.at(limit, projection.progress, projection.warmth, cooling)
		local step = lasts and projection.level ~= 0 and least(lasts, span) or span
		run_at(limit, projection, drain, step, cooling)
		span = span - step
	end
end

local function floor_at(limit, capacity)
	return limit.leaky and 0 or multiply(limit.capacity - capacity, limit.unit)
end

function bucket.floor(limit, state)
	local _, capacity = rate_step.at(limit, rate_step.progress(limit, state.at), state.warmth)
	return floor_at(limit, capacity)
end

function bucket.advance(limit, state, now)
	local span = now > state.at and multiply(now - state.at, 1000) or 0
	local turn = less(state.busy, span) and state.queued or span
	local projection = projection_of(limit, state)
	run(limit, projection, turn, false)
	run(limit, projection, span - turn, true)
	state.at, state.warmth = math.max(state.at, now), projection.warmth
	state.queued, state.busy = excess(state.queued, span), excess(state.busy, span)
	state.level = greatest(projection.level, bucket.floor(limit, state))
end

local function fits_ramp_capacity(limit, ramp_capacity, op)
	return not less(rate_step.room(limit, ramp_capacity, op.headroom), op.cost)
end

-- How long until the request fits, or with no request until the bucket is empty.
local function time_to_drain(limit, state, op)
	local projection, passed = projection_of(limit, state), 0
	while true do
		local drain, capacity, lasts, ramp_capacity = rate_step.at(limit, projection.progress, projection.warmth)
		if not op or fits_ramp_capacity(limit, ramp_capacity, op) then
			local spare = op and excess(rate_step.room(limit, capacity, op.headroom), op.cost)
			local above = excess(projection.level, op and floor_at(limit, capacity) + multiply(spare, limit.unit) or 0)
			if above == 0 or not lasts or (drain ~= 0 and less(divide_up(above, drain), lasts)) then
				return passed + divide_up(above, drain)
			end
		end
		run_at(limit, projection, drain, lasts, false)
		passed = checked(passed + lasts)
	end
end

local function note_demand(limit, state, op, held)
	local cold_drain = rate_step.at(limit, rate_step.progress(limit, state.at), 0)
	if cold_drain == 0 then
		return
	end
	local credit = divide_up(multiply(op.cost, limit.unit), cold_drain)
	if numbers.is_wide(credit) then
		credit = least(credit, bucket.days(366))
	end
	local horizon = greatest(least(1e9, divide(limit.warmup, 2)), divide(limit.warmup, 10))
	local busy = least(state.busy + credit, greatest(credit, horizon))
	state.queued = greatest(state.queued, held)
	state.busy = greatest(greatest(state.busy, busy), state.queued)
end

-- Checks a request that can fit at all, on an advanced state, and records it. Returns: whether it is allowed.
function bucket.charge(limit, state, op)
	local _, _, _, ramp_capacity = rate_step.at(limit, rate_step.progress(limit, state.at), state.warmth)
	local holds = fits_ramp_capacity(limit, ramp_capacity, op)
	local fits_in = time_to_drain(limit, state, op)
	local turn_in, retry_after
	if limit.leaky then
		turn_in = time_to_drain(limit, state)
		retry_after = greatest(fits_in, op.max_wait and turn_in - op.max_wait or 0)
	else
		turn_in = fits_in
		retry_after = excess(turn_in, holds and op.max_wait or 0)
	end
	local allowed = retry_after == 0
	if limit.warmup then
		note_demand(limit, state, op, holds and (allowed and turn_in or retry_after) or 0)
	end
	if allowed then
		state.level = state.level + multiply(op.cost, limit.unit)
	end
	return allowed
end

-- Nanoseconds after state.at. A level that never drains is kept for a year.
function bucket.lifetime(limit, state)
	if limit.drain == 0 then
		return state.level == 0 and 0 or bucket.days(366)
	end
	if not limit.is_variable then
		return divide_up(state.level, limit.drain)
	end
	local progress = rate_step.progress(limit, state.at)
	local drains_in = excess(limit.over or 0, progress) + divide_up(state.level, divide(limit.drain, limit.cold_factor))
	local present_drain = rate_step.at(limit, progress, 0)
	if present_drain ~= 0 then
		drains_in = least(drains_in, divide_up(state.level, present_drain))
	end
	if not limit.warmup then
		return drains_in
	end
	local cold_in = state.queued + least(state.warmth + state.queued, limit.warmup)
	return greatest(greatest(drains_in, cold_in), state.busy + 1)
end

return bucket
