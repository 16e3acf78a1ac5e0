-- limits.lua or migration.lua, for a call that may touch a hard cap. The reply ends with the fence's count.
local count_write = run('fence', KEYS, ARGV)
if not count_write then
	return redis.error_reply(layout.FENCED)
end
local reply = run(ARGV[2] and 'migration' or 'limits', KEYS, ARGV)
reply[#reply + 1] = count_write()
return reply
