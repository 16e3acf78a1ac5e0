-- The part of a node's probe that notices a loss of data, and opens the fence once the nodes have restored their
-- copies: see redis/fleet/recovery.h. KEYS: the fence, and the record of the recovery. ARGV: the node's report, and its
-- fence.
--
-- The reply is the epoch, its count of writes, the fence's state, the latest earlier epoch that had writes, the
-- version up to which this node's copies have survived, and after the wait, how many nodes did not come.
local FENCE, REPORT = '<I7BI7', '<c8BBBI4I7I7I7'
-- The version, the latest earlier epoch with writes, when the wait began (or 0), whether it lasts, and for how many
-- nodes. Then come the earlier epochs that have survived, each with its count, and the nodes that take part.
local RECORD, VERSION, SURVIVOR, MEMBER = '<BI7I7BI4Bc0', 1, '<I7I7', '<c8BI7'
local SURVIVORS_BYTES_MAX = 16 * 14
local RESTORING, MERGING, OPEN = 0, 1, 2 -- a fence's state, and what a node needs it to be
local BYSTANDER = 3
-- A node that joined just before the loss may not have been counted yet. This is time for it to connect and probe.
local LEAST_WAIT = 1250000
local LIFETIME_MS = '34560000000' -- as the fleet's record

local node, needs, reconnected, renews, holders, timeout, reported, known_written = struct.unpack(REPORT, ARGV[1])
local known_writes, _, known_epoch, position = struct.unpack(FENCE, ARGV[2], 2)
local server = ARGV[2]:sub(position)
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
local fence, record = unpack(redis.call('MGET', KEYS[1], KEYS[2]))

local writes, epoch, written, began, waits, awaited, survivors, members = 0, 0, 0, 0, 0, 0, '', {}
local is_same_server = false
if fence and record then
	if record:byte() ~= VERSION then
		error({ err = 'PENSTOCK the fleet under this prefix is in a format that this version does not know' })
	end
	writes, _, epoch, position = struct.unpack(FENCE, fence)
	-- Without its run ID, a server is known only by the connection.
	is_same_server = fence:sub(position) == server and (server ~= '' or reconnected == 0 or known_epoch ~= epoch)
	_, written, began, waits, awaited, survivors, position = struct.unpack(RECORD, record)
	while position < #record do
		local name, its_needs, seen
		name, its_needs, seen, position = struct.unpack(MEMBER, record, position)
		members[name] = { needs = its_needs, seen = math.min(seen, now) }
	end
end

if not is_same_server or known_epoch > epoch or known_epoch == epoch and known_writes > writes then
	if writes > 0 then
		written, survivors = epoch, (survivors .. struct.pack(SURVIVOR, epoch, writes)):sub(-SURVIVORS_BYTES_MAX)
	end
	began, waits = fence and now or 0, fence and 1 or 0
	writes, epoch, awaited, members = 0, math.max(now, epoch + 1, known_epoch + 1), 0, {}
end

-- An empty Redis is taken for a new one, until a node arrives that has known an earlier epoch. A node that had to wait
-- for it cannot tell, and may only have been quicker to connect than the others.
local arrives = known_epoch ~= 0 and known_epoch ~= epoch
if began == 0 and (arrives or known_epoch == 0 and reconnected == 1 and now - epoch < LEAST_WAIT) then
	began, waits = now, 1
end
if renews == 1 then
	began, awaited, waits = now, awaited * waits, 1
end
began, written = math.min(began, now), math.max(written, known_written < epoch and known_written or 0)
if arrives and waits == 1 then
	awaited = math.max(awaited, holders)
	members[node] = needs ~= BYSTANDER and { needs = RESTORING, seen = now } or nil
elseif known_epoch == epoch and (needs < OPEN or members[node]) then
	members[node] = { needs = math.min(needs, OPEN), seen = now }
end

local state, arrived, kept = OPEN, 0, {}
for name, member in pairs(members) do
	local its_needs = now - member.seen < timeout and member.needs or OPEN
	state, arrived = math.min(state, its_needs), arrived + 1
	if waits == 1 or its_needs < OPEN then
		kept[#kept + 1] = struct.pack(MEMBER, name, its_needs, member.seen)
	end
end
if waits == 1 and (now - began >= timeout or now - began >= LEAST_WAIT and arrived >= awaited) then
	waits, awaited = 0, math.max(awaited - arrived, 0)
end
state = math.max(waits == 1 and RESTORING or state, writes > 0 and MERGING or RESTORING)

record = struct.pack(RECORD, VERSION, written, began, waits, awaited, #survivors, survivors) .. table.concat(kept)
redis.call('SET', KEYS[1], struct.pack(FENCE, writes, state, epoch) .. server, 'PX', LIFETIME_MS)
redis.call('SET', KEYS[2], record, 'PX', LIFETIME_MS)

local floor_epoch, floor_writes = 0, 0
for offset = 1, #survivors, struct.size(SURVIVOR) do
	local its_epoch, its_writes = struct.unpack(SURVIVOR, survivors, offset)
	if its_epoch <= reported then
		floor_epoch, floor_writes = its_epoch, its_writes
	end
end
return { epoch, writes, state, written, floor_epoch, floor_writes, awaited }
