-- One holder's report on one key of a concurrency limit: see redis/fleet/lease_renewer.h.
--
-- KEYS[1] is a hash with a record for each holder: the version, when it was written and when it lapses (microseconds),
-- its permits, its waiters, and the first of those in order. KEYS[2], if there is one, is the epoch record of
-- restart_detector.lua. ARGV: the holder's name, its figures, and its first waiters.
--
-- The reply is how many of those now have permits, the others' permits, the others' waiters, the time, and whether the
-- epoch is the one that the holder trusts. If not, records may be missing, and no permit is granted. Then come whether
-- a permit is free but due to another holder's waiter, and whether such holders must be notified (releases.lua).
--
-- Waiters report seldom, so silence shows that their holder is dead only after it has been notified of a free permit. A
-- record's time is then set to that of the notification, and made odd to show this.
local VERSION, RECORD, PLACE = 1, '<BI7I7I4I4', '<I4I7'
local FIGURES, WAITER = '<I4I4I4I7I7', '<I4I4I7'
local TIME_TO_ANSWER = 250000

local key, holder, waiters = KEYS[1], ARGV[1], ARGV[3]
local held, waiting, queue, lease, epoch = struct.unpack(FIGURES, ARGV[2])
local epoch_record = KEYS[2] and redis.call('MGET', KEYS[2])[1]
local same_epoch = epoch ~= 0 and (not KEYS[2] or epoch_record and struct.unpack('<xI7', epoch_record) == epoch)
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

local held_elsewhere, waiting_elsewhere, last_lapse, held_before, waiting_before = 0, 0, 0, 0, 0
local others, lapsed = {}, { holder }
local fields = redis.call('HGETALL', key)
for i = 1, #fields, 2 do
	local name, record = fields[i], fields[i + 1]
	if record:byte() ~= VERSION then
		return redis.error_reply('PENSTOCK permits are stored in a format that this version does not know')
	end
	local _, written, lapses, its_held, its_waiting, position = struct.unpack(RECORD, record)
	if lapses <= now then
		lapsed[#lapsed + 1] = name
	elseif name == holder then
		held_before, waiting_before = its_held, its_waiting
	else
		held_elsewhere, last_lapse = held_elsewhere + its_held, math.max(last_lapse, lapses)
		local was_notified = written % 2 == 1
		if its_waiting > 0 and not (was_notified and now - written >= TIME_TO_ANSWER) then
			waiting_elsewhere = waiting_elsewhere + its_waiting
			others[#others + 1] = { name = name, record = record, position = position, was_notified = was_notified }
		end
	end
end

-- Waiters come in order, so each call goes on from where the last one stopped.
local ahead = 0
local function count_ahead(reserve, stamp)
	for _, other in ipairs(others) do
		while other.position <= #other.record do
			local its_reserve, its_stamp, after = struct.unpack(PLACE, other.record, other.position)
			local is_earlier = its_stamp < stamp or its_stamp == stamp and other.name < holder
			if its_reserve > reserve or its_reserve == reserve and not is_earlier then
				break
			end
			ahead, other.position = ahead + 1, after
		end
	end
	return ahead
end

local granted, places, position, yields = 0, {}, 1, false
while position <= #waiters do
	local open, reserve, stamp
	open, reserve, stamp, position = struct.unpack(WAITER, waiters, position)
	stamp = stamp == 0 and now or stamp
	local unused = same_epoch and #places == 0 and open - held_elsewhere - held - granted or 0
	if unused > 0 and count_ahead(reserve, stamp) < unused then
		granted = granted + 1
	else
		yields = yields or unused > 0
		places[#places + 1] = struct.pack(PLACE, reserve, stamp)
	end
end
local makes_way = yields or held + granted < held_before or granted == 0 and waiting < waiting_before
held, waiting = held + granted, math.min(waiting - granted, math.max(queue - waiting_elsewhere, math.min(queue, 1)))

-- A first write that frees memory lets the others through on a full Redis, where permits must still come back.
for _, name in ipairs(lapsed) do
	redis.call('HDEL', key, name)
end
local must_notify = 0
for _, other in ipairs(makes_way and others or {}) do
	if not other.was_notified then
		redis.call('HSET', key, other.name, struct.pack('<BI7', VERSION, now - now % 2 + 1) .. other.record:sub(9))
		must_notify = 1
	end
end
if held + waiting > 0 then
	local record = struct.pack(RECORD, VERSION, now - now % 2, now + lease, held, waiting)
	redis.call('HSET', key, holder, record .. table.concat(places, '', 1, math.min(#places, waiting)))
	last_lapse = math.max(last_lapse, now + lease)
end
if last_lapse > 0 then
	redis.call('PEXPIRE', key, string.format('%d', math.ceil((last_lapse - now) / 1000)))
end
return { granted, held_elsewhere, waiting_elsewhere, now, same_epoch and 1 or 0, yields and 1 or 0, must_notify }
