-- Requests on a long bucket whose numbers are all small: rate_step.lua and variable_bucket.lua in plain doubles, which
-- is several times as fast. Everything that is divided stays below 2^52, where the quotient is exact.
local read, pack, byte = struct.unpack, struct.pack, string.byte
local SMALL, STEPS, FOREVER = 2 ^ 50, 100, math.huge
local FORMATS = { [0] = '<I0', '<I1', '<I2', '<I3', '<I4', '<I5', '<I6', '<I7' }
-- Padded, so that one call reads or writes a tail.
local WARMING_TAIL, OTHER_TAIL = '<BI7BI7BI7BI7', '<BI7BI0BI0BI0'

-- As numbers.read, but one that is not small may come out inexact.
local function rough_numbers(text, position)
	local size = byte(text, position)
	if size then
		return size < 8 and read(FORMATS[size], text, position + 1) or FOREVER, rough_numbers(text, position + 1 + size)
	end
end

-- Returns: nil if the limit is not small. Else a function like an op's `apply`, which returns nil if the key is not.
return function(op, tail, now)
	local params, cost, tag, leaky = op.params, op.cost, op.tag + layout.LONG, op.tag == layout.LEAKY_BUCKET
	local unit, full_drain, full, warmup, cold, over, start_s, start_ns, from = rough_numbers(params, 1)
	local headroom, max_wait = rough_numbers(tail, 1)
	local is_variable = warmup ~= nil
	warmup, cold, over, max_wait = warmup or 0, cold or 1, over or 0, max_wait or FOREVER
	local whole = STEPS * cold
	if math.max(full * math.max(unit, full_drain, whole, headroom), warmup, over, leaky and 0 or full_drain * max_wait)
			>= SMALL or warmup % STEPS + over % STEPS > 0 then
		return nil
	end
	local ticks, warmup_step, ramp_step = cost * unit, warmup / STEPS, over / STEPS
	local horizon = math.max(math.min(1e9, warmup / 2), warmup / 10)
	local tail_format, size = warmup > 0 and WARMING_TAIL or OTHER_TAIL, warmup > 0 and 7 or 0
	local format, tail_at = layout.HEADER .. tail_format:sub(2), layout.HEADER_BYTES + #params + 1

	-- Returns: the drain, the capacity, how long they last, and the capacity and the drain if the key were warm.
	local function rate_at(progress, warmth, cooling)
		local drain, capacity, lasts = full_drain, full, FOREVER
		if progress < over then
			local step = progress > 0 and (progress - progress % ramp_step) / ramp_step or 0
			drain = from + (full_drain - from) / STEPS * step
			capacity = full * drain
			capacity = (capacity - capacity % full_drain) / full_drain
			capacity, lasts = capacity == 0 and drain > 0 and 1 or capacity, (step + 1) * ramp_step - progress
		end
		if warmup == 0 then
			return drain, capacity, lasts, capacity, drain
		end
		local into_step = warmth % warmup_step
		local step = (warmth - into_step) / warmup_step
		local part = STEPS + (cold - 1) * step
		local share, shares = capacity * (leaky and part or step), leaky and whole or STEPS
		share = (share - share % shares) / shares
		local holds = cooling and step > 0 and into_step + 1 or not cooling and step < STEPS and warmup_step - into_step
		return drain / whole * part, share == 0 and capacity > 0 and 1 or share,
			holds and holds < lasts and holds or lasts, capacity, drain
	end

	local function run(level, progress, warmth, span, cooling)
		while span > 0 do
			local step = span
			if level > 0 then
				local drain, _, lasts = rate_at(progress, warmth, cooling)
				step = lasts < span and lasts or span
				level = level > drain * step and level - drain * step or 0
			end
			progress, span, warmth = progress + step, span - step, cooling and warmth - step or warmth + step
			warmth = warmth < 0 and 0 or warmth > warmup and warmup or warmth
		end
		return level, warmth
	end

	local function room(capacity)
		local kept = headroom * capacity
		return capacity - (kept - kept % full) / full
	end

	local function fitting_level(capacity)
		local spare = (headroom == 0 and capacity or room(capacity)) - cost
		return ((leaky and 0 or full - capacity) + (spare > 0 and spare or 0)) * unit
	end

	-- How long until the request fits, or else until the bucket is empty.
	local function time_to_drain(level, progress, warmth, until_fits)
		local passed = 0
		while true do
			local drain, capacity, lasts, ramp_capacity = rate_at(progress, warmth)
			if not until_fits or room(ramp_capacity) >= cost then
				local above = level - (until_fits and fitting_level(capacity) or 0)
				if above <= 0 then
					return passed
				elseif above <= drain * (lasts - 1) then
					return passed + (above + -above % drain) / drain
				end
			end
			level = level > drain * lasts and level - drain * lasts or 0
			progress, passed, warmth = progress + lasts, passed + lasts, warmth + lasts
			warmth = warmth > warmup and warmup or warmth
		end
	end

	local function lifetime(level, progress, warmth, queued, busy, cold_drain)
		local span = cold_drain > 0 and (level + -level % cold_drain) / cold_drain or FOREVER
		if progress < over then
			local drain = full_drain / cold
			span = math.min(span, over - progress + (level + -level % drain) / drain)
		end
		if warmup == 0 then
			return span
		end
		local cold_in = queued + (warmth + queued < warmup and warmth + queued or warmup)
		span = span > cold_in and span or cold_in
		return span > busy and span or busy + 1
	end

	return function(value, at, change, times)
		local level, warmth, queued, busy = 0, 0, 0, 0
		if not value then
			at = now
		else
			local first, second, third, fourth
			if #value == tail_at + 10 + 3 * size then
				first, level, second, warmth, third, queued, fourth, busy = read(tail_format, value, tail_at)
			end
			if first ~= 7 or second ~= size or third ~= size or fourth ~= size then
				level, warmth, queued, busy = rough_numbers(value, tail_at)
			end
		end
		local span = now > at and (now - at) * 1000 or 0
		local progress = over > 0 and (at - start_s * 1e6) * 1000 - start_ns or 0
		progress = progress < over and progress or over
		local until_ms = (change - change % 2) / 2
		if at + span / 1000 >= until_ms * 1000 then
			change, until_ms = 0, 0
		end
		if level >= 2 * SMALL or span + busy >= SMALL or progress <= -SMALL or not is_variable and change == 0 then
			return nil
		end

		if span > 0 then
			local turn = busy < span and queued or span
			if turn > 0 then
				level, warmth = run(level, progress, warmth, turn, false)
			end
			level, warmth = run(level, progress + turn, warmth, span - turn, true)
			at, progress = now, progress + span
			queued, busy = queued > span and queued - span or 0, busy > span and busy - span or 0
		end
		local _, capacity, _, ramp_capacity, cold_drain = rate_at(progress, warmth)
		local floor, fitting = leaky and 0 or (full - capacity) * unit, fitting_level(capacity)
		local holds = (headroom == 0 and ramp_capacity or room(ramp_capacity)) >= cost
		level, cold_drain = level > floor and level or floor, cold_drain / cold

		local admitted = 0
		while admitted < times do
			local fits_in = holds and level <= fitting and 0 or time_to_drain(level, progress, warmth, true)
			local turn_in, retry_after = fits_in, holds and fits_in - max_wait or fits_in
			if leaky and (warmup > 0 or max_wait < FOREVER) then
				turn_in = time_to_drain(level, progress, warmth, false)
			end
			if leaky then
				retry_after = fits_in > turn_in - max_wait and fits_in or turn_in - max_wait
			end
			if warmup > 0 and cold_drain > 0 then
				local credit = (ticks + -ticks % cold_drain) / cold_drain
				local held = not holds and 0 or retry_after > 0 and retry_after or turn_in
				local most = credit > horizon and credit or horizon
				queued = queued > held and queued or held
				busy = busy + credit < most and busy + credit or busy > most and busy or most
				busy = busy > queued and busy or queued
			end
			if retry_after > 0 then
				break
			end
			admitted, level = admitted + 1, level + ticks
		end
		if cost == 0 or admitted == 0 and not (value and warmup > 0) then
			return admitted
		end

		local into_ms = at % 1000
		local ends_in = into_ms * 1000 + lifetime(level, progress, warmth, queued, busy, cold_drain)
		local expiry = (at - into_ms) / 1000 + (ends_in + -ends_in % 1e6) / 1e6
		return admitted, pack(format, tag, at, change, #params, params, 7, level, size, warmth, size, queued, size, busy),
			expiry > until_ms and expiry or until_ms
	end
end
