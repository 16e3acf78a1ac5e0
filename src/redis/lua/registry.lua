-- One set of the fleet registry: see redis/store/registry.h. KEYS[1] is a sorted set of texts, by the Unix millisecond
-- at which each expires. ARGV: whether to list the set, then pairs of a time and a text. A time that has passed removes
-- its text.
local clock = redis.call('TIME')
local now_ms = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A first write that frees memory lets the others through on a full Redis.
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now_ms)
for i = 2, #ARGV, 2 do
	if tonumber(ARGV[i]) > now_ms then
		redis.call('ZADD', KEYS[1], ARGV[i], ARGV[i + 1])
	else
		redis.call('ZREM', KEYS[1], ARGV[i + 1])
	end
end
local last = #ARGV > 1 and redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2]
if last then
	redis.call('PEXPIRE', KEYS[1], string.format('%d', last - now_ms))
end
return ARGV[1] == 'list' and redis.call('ZRANGE', KEYS[1], 0, -1) or {}
