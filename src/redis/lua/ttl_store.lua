-- Small strings that expire: see redis/store/ttl_store.h. KEYS: the string's key. ARGV: the action, a value, and its
-- lifetime in milliseconds. The reply is a string.
local APPENDED_BYTES_MAX = 16 * 1024 * 1024

local key, action, value, lifetime = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local stored = action ~= 'append' and redis.call('MGET', key)[1]

if action == 'put' or (action == 'claim' and not stored) then
	redis.call('SET', key, value, 'PX', lifetime)
elseif stored and (action == 'collect' or (action == 'drop' and stored == value)) then
	redis.call('DEL', key)
elseif action == 'append' then
	if redis.call('STRLEN', key) >= APPENDED_BYTES_MAX then
		return 'full'
	end
	redis.call('APPEND', key, value)
	redis.call('PEXPIRE', key, lifetime)
end
return stored or ''
