-- A log of records: see redis/store/record_log.h. KEYS[1] is a sorted set. Each record is scored by its position. Each
-- call that appends also leaves a mark, scored by minus its last position, so the newest mark has rank 0.
-- ARGV: the head that the caller last saw, the position to read after, the most to read, the number of positions to
-- remove, those positions, and the records to append.
-- Returns: {-1} if that head is gone. Otherwise 1 if Redis is full or else 0, the head, and the records that were read,
-- each followed by its position.
local MARKS_KEPT = 4096
local LIFETIME_MS = '31536000000' -- a year. If it does expire, the nodes take that for a loss and fill it again
local log, first_record = KEYS[1], 5 + ARGV[4]

if ARGV[1] ~= '0' and not redis.call('ZRANGE', log, '-' .. ARGV[1], '-' .. ARGV[1], 'BYSCORE')[1] then
	return {-1}
end
local newest = redis.call('ZRANGE', log, 0, 0, 'WITHSCORES')[2]
local head = newest and -newest or 0

local is_full = false
if #ARGV >= first_record then
	-- Positions follow the clock, so that none is used again after a loss.
	local clock = redis.call('TIME')
	local position = math.max(head, clock[1] * 1000000 + clock[2])
	local pairs_to_add = {}
	for i = first_record, #ARGV do
		position = position + 1
		pairs_to_add[#pairs_to_add + 1] = string.format('%d', position)
		pairs_to_add[#pairs_to_add + 1] = ARGV[i]
	end
	is_full = type(redis.pcall('ZADD', log, 'NX', unpack(pairs_to_add))) == 'table'
	if not is_full then
		head = position
		redis.call('ZADD', log, string.format('%d', -head), string.format('@%d', head))
		local first_unkept = redis.call('ZRANGE', log, MARKS_KEPT, MARKS_KEPT, 'WITHSCORES')[2]
		if first_unkept then
			redis.call('ZREMRANGEBYSCORE', log, first_unkept, '(0')
		end
		redis.call('PEXPIRE', log, LIFETIME_MS)
	end
end
for i = 5, is_full and 0 or first_record - 1 do
	redis.call('ZREMRANGEBYSCORE', log, ARGV[i], ARGV[i])
end
local read = redis.call('ZRANGE', log, '(' .. ARGV[2], '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[3], 'WITHSCORES')
for i = 2, #read, 2 do
	read[i] = tonumber(read[i])
end
return {is_full and 1 or 0, head, read}
