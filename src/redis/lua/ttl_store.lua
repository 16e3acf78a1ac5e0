-- Small strings that expire: see redis/store/ttl_store.h. KEYS: the string's key. ARGV: the action, a value, its
-- lifetime in milliseconds, and the start of the stored value that the action expects. The reply is a string.
local APPENDED_BYTES_MAX = 16 * 1024 * 1024
local STAMP = '<xI7'

local key, action, value, lifetime, expected = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]
if action == 'append' then
	if redis.call('STRLEN', key) >= APPENDED_BYTES_MAX then
		return 'full'
	end
	redis.call('APPEND', key, value)
	redis.call('PEXPIRE', key, lifetime)
	return ''
end

local stored = redis.call('MGET', key)[1]
local is_expected = stored and expected ~= '' and stored:sub(1, #expected) == expected
if action == 'claim' and (not stored or is_expected) or
	action == 'put' and (not stored or struct.unpack(STAMP, stored) <= struct.unpack(STAMP, value)) then
	redis.call('SET', key, value, 'PX', lifetime)
	return ''
elseif action == 'renew' and is_expected then
	redis.call('PEXPIRE', key, lifetime)
elseif action == 'drop' and is_expected or action == 'collect' and stored then
	redis.call('DEL', key)
end
return stored or ''
