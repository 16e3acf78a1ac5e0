-- The twin of core/algorithm/sliding_window.h. The header has the key's time and the total; the records follow,
-- oldest first.
local pack, read, sub = struct.pack, struct.unpack, string.sub
local RECORD, RECORD_BYTES = '<I7I7', 14
local WHOLE = '<BI7I7Bc0c0I7I7' -- the header, the older records and the newest

local function saved(at, total, params, records, period)
	local empty_at = #records > 0 and read(RECORD, records, #records + 1 - RECORD_BYTES) + period or at
	return pack(layout.HEADER, layout.SLIDING_WINDOW, at, total, #params, params) .. records,
		(empty_at + -empty_at % 1000) / 1000
end

-- Returns: the position of the first record that is later than `expired`, and the total from there on.
local function skip_expired(value, position, total, expired)
	while position < #value do
		local latest, amount = read(RECORD, value, position)
		if latest > expired then
			break
		end
		position, total = position + RECORD_BYTES, total - amount
	end
	return position, total
end

local function slot_of(time, slots, period)
	local product = time * slots
	if product < 2 ^ 53 then
		return (product - product % period) / period
	end
	return require('numbers').scale(time, slots, period)
end

local function share_a_slot(first, second, slots, period)
	if slots == 0 then
		return first == second
	end
	local into_period = first % period
	return slot_of(into_period, slots, period) == slot_of(into_period + second - first, slots, period)
end

-- The twins of sliding_record_takes() and sliding_records_max(). The second returns whether the records from `first` on
-- leave no room for another.
local function record_takes(latest, held, time, slots, period)
	return share_a_slot(latest, time, held > 0 and slots or 0, period)
end

local function is_ring_full(value, first, records_max)
	local count = (#value + 1 - first) / RECORD_BYTES
	return count > records_max or count == records_max and select(2, read(RECORD, value, first)) > 0
end

-- Returns: the parameters and the period that a value was stored with, and where its records begin.
local function stored_limit(value)
	local _, _, _, params, position = read(layout.HEADER, value)
	return params, (require('numbers').read(params, 1)), position
end

local function refund_latest(value, at, total, amount)
	local params, period, first = stored_limit(value)
	local last, rest = #value, ''
	while amount > 0 and first < last do
		local latest, held = read(RECORD, value, last + 1 - RECORD_BYTES)
		if held == 0 then
			break
		end
		last = last - RECORD_BYTES
		local given = math.min(amount, held)
		amount, total = amount - given, total - given
		rest = held > given and pack(RECORD, latest, held - given) or ''
	end
	return 0, saved(at, total, params, sub(value, first, last) .. rest, period)
end

local function refund(value, at, total, charged, amount, now)
	local params, period, first = stored_limit(value)
	if charged <= math.max(now, at) - period then
		return 0
	end
	local position = #value + 1
	while position > first and read(RECORD, value, position - RECORD_BYTES) >= charged do
		position = position - RECORD_BYTES
	end
	if position > #value then
		return 0
	end
	local latest, held, after = read(RECORD, value, position)
	amount = math.min(amount, held)
	local record = (held > amount or amount == 0) and pack(RECORD, latest, held - amount) or ''
	return 0, saved(at, total - amount, params, sub(value, first, position - 1) .. record .. sub(value, after), period)
end

-- The twin of record_past_use() in core/algorithm/migrate.c. Returns: the records, with `amount` added at that time.
local function with_past_use(records, time, amount, slots, period, records_max)
	local is_full, position = is_ring_full(records, 1, records_max), #records + 1
	while position > 1 and read(RECORD, records, position - RECORD_BYTES) >= time do
		position = position - RECORD_BYTES
	end
	local is_newest, after = position > #records, position
	if position > 1 then
		local latest, held = read(RECORD, records, position - RECORD_BYTES)
		if record_takes(latest, held, time, slots, period) or is_full and is_newest then
			return sub(records, 1, position - RECORD_BYTES - 1) .. pack(RECORD, time, held + amount) .. sub(records, position)
		end
	end
	if not is_newest then
		local latest, held = read(RECORD, records, position)
		if is_full or share_a_slot(time, latest, slots, period) then
			time, amount, after = latest, held + amount, position + RECORD_BYTES
		end
	end
	return sub(records, 1, position - 1) .. pack(RECORD, time, amount) .. sub(records, after)
end

local sliding_window = {}

function sliding_window.used(value, at, total, now)
	local _, period, first = stored_limit(value)
	return (select(2, skip_expired(value, first, total, math.max(at, now) - period)))
end

function sliding_window.reset(value, at)
	local params, period = stored_limit(value)
	return saved(at, 0, params, pack(RECORD, (read(RECORD, value, #value + 1 - RECORD_BYTES)), 0), period)
end

function sliding_window.prepare(op, program, now)
	local room, charged, period, slots, records_max, tail = read('<I7I7I7HH', program, op.from)
	if op.opcode == layout.REFUND then
		function op.apply(value, at, total)
			if charged == 0 then
				return refund_latest(value, at, total, op.cost)
			end
			return refund(value, at, total, charged, op.cost, now)
		end
		return
	end
	local check, params = require('window')(op, room, program, tail, now), op.params

	function op.migrate(value, at, total)
		local _, old_period, first = stored_limit(value)
		at = math.max(at, now)
		first, total = skip_expired(value, first, total, at - old_period)
		return saved(at, total, params, sub(value, first), period)
	end

	if op.opcode == layout.TOP_UP or charged ~= 0 then
		function op.apply(value, at, total)
			at, value = math.max(at, now), value or ''
			local first, used = skip_expired(value, layout.HEADER_BYTES + #params + 1, total, at - period)
			local records, added = sub(value, first), math.min(op.cost, layout.COUNT_MAX - used)
			if op.opcode == layout.TOP_UP then
				return refund_latest(saved(at, used, params, records, period), at, used, op.cost)
			elseif added > 0 and charged > at - period then
				records, used = with_past_use(records, math.min(charged, at), added, slots, period, records_max), used + added
			end
			return 0, saved(at, used, params, records, period)
		end
		return
	end

	function op.apply(value, at, total, times)
		local first, used, kept = layout.HEADER_BYTES + #params + 1, 0, ''
		at = at > now and at or now
		if value then
			first, used = skip_expired(value, first, total, at - period)
		end
		local admitted, added = check(used, times)
		if not added then
			return admitted
		end
		local amount = added
		if value and first < #value then
			local last = #value
			local latest, held = read(RECORD, value, last + 1 - RECORD_BYTES)
			if record_takes(latest, held, at, slots, period) or is_ring_full(value, first, records_max) then
				last, amount = last - RECORD_BYTES, held + added
			end
			kept = first < last and sub(value, first, last) or ''
		end
		local empty_at = at + period
		return admitted, pack(WHOLE, layout.SLIDING_WINDOW, at, used + added, #params, params, kept, at, amount),
			(empty_at + -empty_at % 1000) / 1000
	end
end

return sliding_window
