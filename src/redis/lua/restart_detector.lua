-- A node's probe of one primary's clock and data. KEYS[2] is the epoch record: see redis/fleet/restart_detector.h.
-- ARGV[2]: the node's name, the epoch that it knows (or 0), the time that it expects, the size of the fleet, and
-- whether its connection is new. The reply is the epoch, the latest time ever, the time, the microseconds since data
-- was last lost and since every node knew of that (or -1), and the bytes of memory that the server uses and may use (or
-- 0). The other keys and arguments, and the reply's last item, are those of recovery.lua.
local PROBE = '<c16I7I7I4B'
-- The version, the epoch, the latest time, when data was lost, when a node last learned of the loss, how many nodes
-- must learn of it, the server's run ID, and then the names of the nodes that have.
local RECORD, VERSION = '<BI7I7I7I7I4Bc0', 1
local ABANDONED = 30e6 -- several rounds of probes: with none for so long, no node is left that holds anything
local LIFETIME_MS = '34560000000' -- as the fleet's record

local name, known_epoch, expected_time, fleet_size, reconnected = struct.unpack(PROBE, ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]

local function run_id()
	local info = redis.pcall('INFO', 'server')
	return type(info) == 'string' and info:match('run_id:(%x+)') or ''
end

local function memory()
	local info = redis.pcall('INFO', 'memory')
	local function field(label)
		return type(info) == 'string' and tonumber(info:match('\n' .. label .. ':(%d+)')) or 0
	end
	local most = field('maxmemory')
	return field('used_memory') - field('mem_not_counted_for_evict'), most > 0 and most or field('total_system_memory')
end

local epoch, latest, lost, learned, awaited, names, server = now, 0, 0, 0, 0, ''
local stored = redis.call('MGET', KEYS[2])[1]
if not stored then
	server = run_id()
elseif stored:byte() ~= VERSION then
	return redis.error_reply('PENSTOCK the fleet under this prefix is in a format that this version does not know')
else
	local _, position
	_, epoch, latest, lost, learned, awaited, server, position = struct.unpack(RECORD, stored)
	names = stored:sub(position)
	-- Another process has the record from a replica's copy or from a file, and may lack the last writes.
	local running = reconnected == 1 and run_id() or server
	if running ~= server or running == '' and reconnected == 1 and known_epoch ~= 0 then
		lost = (known_epoch ~= 0 or now - latest < ABANDONED) and now or 0
		epoch, learned, awaited, server, names = math.max(now, epoch + 1), now, 0, running, ''
	end
end
if known_epoch ~= 0 and known_epoch ~= epoch and not names:find(name, 1, true) then
	lost, learned = lost == 0 and epoch or lost, now
	awaited, names = math.max(awaited, fleet_size), names .. name
end
latest, lost, learned = math.max(latest, expected_time, now), math.min(lost, now), math.min(learned, now)

-- A first write that needs no memory lets the second through on a full Redis.
redis.call('PEXPIRE', KEYS[2], LIFETIME_MS)
local epoch_record = struct.pack(RECORD, VERSION, epoch, latest, lost, learned, awaited, #server, server) .. names
redis.call('SET', KEYS[2], epoch_record, 'PX', LIFETIME_MS)
local used_bytes, most_bytes = memory()
local recovery = run('recovery', { KEYS[1], KEYS[3] }, { ARGV[1], ARGV[3] })
local since_known = #names >= awaited * #name and now - learned or -1
return { epoch, latest, now, now - lost, since_known, used_bytes, most_bytes, recovery }
