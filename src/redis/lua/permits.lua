-- One holder's report on one key of a concurrency limit. KEYS[1] is a hash with a record for each holder: the version,
-- when it was written and when it lapses (microseconds), its permits, its waiters, and the first of those in order.
-- KEYS[2], if there is one, is the mark of watch.lua. ARGV: the holder's name, its figures, and its first waiters.
-- The reply is how many of those now have permits, the others' permits, the others' waiters, the time, and whether the
-- mark is of the era that the holder trusts. If not, records may be missing, and no permit is granted.
local VERSION, RECORD, PLACE = 1, '<BI7I7I4I4', '<I4I7'
local FIGURES, WAITER = '<I4I4I4I7I7', '<I4I4I7'
local WAITER_SILENCE = 250000 -- waiters report every few milliseconds, so those of a dead holder soon stop counting

local key, holder, waiters = KEYS[1], ARGV[1], ARGV[3]
local held, waiting, queue, lease, era = struct.unpack(FIGURES, ARGV[2])
local mark = KEYS[2] and redis.call('MGET', KEYS[2])[1]
local same_era = era ~= 0 and (not KEYS[2] or mark and struct.unpack('<xI7', mark) == era)
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

local held_elsewhere, waiting_elsewhere, last_lapse = 0, 0, 0
local rivals, lapsed = {}, { holder }
local fields = redis.call('HGETALL', key)
for i = 1, #fields, 2 do
	local name, record = fields[i], fields[i + 1]
	if record:byte() ~= VERSION then
		return redis.error_reply('PENSTOCK permits are stored in a format that this version does not know')
	end
	local _, written, lapses, its_held, its_waiting, position = struct.unpack(RECORD, record)
	if lapses <= now then
		lapsed[#lapsed + 1] = name
	elseif name ~= holder then
		held_elsewhere, last_lapse = held_elsewhere + its_held, math.max(last_lapse, lapses)
		if its_waiting > 0 and now - written < WAITER_SILENCE then
			waiting_elsewhere = waiting_elsewhere + its_waiting
			rivals[#rivals + 1] = { record = record, position = position, wins_ties = name < holder }
		end
	end
end

-- Waiters come in order, so each call goes on from where the last one stopped.
local ahead = 0
local function count_ahead(reserve, stamp)
	for _, rival in ipairs(rivals) do
		while rival.position <= #rival.record do
			local its_reserve, its_stamp, after = struct.unpack(PLACE, rival.record, rival.position)
			local is_earlier = its_stamp < stamp or its_stamp == stamp and rival.wins_ties
			if its_reserve > reserve or its_reserve == reserve and not is_earlier then
				break
			end
			ahead, rival.position = ahead + 1, after
		end
	end
	return ahead
end

local granted, places, position = 0, {}, 1
while position <= #waiters do
	local open, reserve, stamp
	open, reserve, stamp, position = struct.unpack(WAITER, waiters, position)
	stamp = stamp == 0 and now or stamp
	if same_era and #places == 0 and held_elsewhere + held + granted + count_ahead(reserve, stamp) < open then
		granted = granted + 1
	else
		places[#places + 1] = struct.pack(PLACE, reserve, stamp)
	end
end
held, waiting = held + granted, math.min(waiting - granted, math.max(queue - waiting_elsewhere, math.min(queue, 1)))

-- A first write that frees memory lets the others through on a full Redis, where permits must still come back.
for _, name in ipairs(lapsed) do
	redis.call('HDEL', key, name)
end
if held + waiting > 0 then
	local record = struct.pack(RECORD, VERSION, now, now + lease, held, waiting)
	redis.call('HSET', key, holder, record .. table.concat(places, '', 1, math.min(#places, waiting)))
	last_lapse = math.max(last_lapse, now + lease)
end
if last_lapse > 0 then
	redis.call('PEXPIRE', key, string.format('%d', math.ceil((last_lapse - now) / 1000)))
end
return { granted, held_elsewhere, waiting_elsewhere, now, same_era and 1 or 0 }
