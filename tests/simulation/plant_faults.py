"""Usage: plant_faults.py [PART_OF_A_NAME...]

Plants one fault at a time in a scratch copy of the project, and expects the simulation's checker to find each.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
SEEDS = 2000

# The fault, its file under src, the text that is there, and what takes its place.
FAULTS = [
    ("a sliding window's slot expires by its first admission", "core/algorithm/sliding_window.h",
     "newest->latest_ns = window->at_ns;", "newest->latest_ns = newest->amount ? newest->latest_ns : window->at_ns;"),
    ("a wait is rounded down", "core/algorithm/bucket.h", "divide_up((uint64_t)ticks,", "divide_down((uint64_t)ticks,"),
    ("a refund frees a slot in the middle of a queue", "core/algorithm/refund.c",
     "return is_last && (rate->leaky", "return mark && (rate->leaky"),
    ("a clock that steps back opens a window again", "core/algorithm/fixed_window.h", "if (unix_ns >= window->ends_ns)",
     "if (fixed_window_end(limit, unix_ns) != window->ends_ns)"),
    ("a local charge stays when Redis refuses", "rules/decision/charge.c",
     "\t\tps_keyed_limiter_settle(charge, 0, now);\n", "\t\t(void)now;\n"),
    ("a reload forgets what was used", "rules/engine/reload.c",
     "return may_get_keys || (limiter", "return !may_get_keys && (limiter"),
    ("a restart starts the clock afresh", "rules/persist/load.c",
     "ps_clock_resume(&engine->clock, state->saved_at);", ""),
    ("a key expires a second early in Redis", "redis/lua/limits.lua",
     "or format('%d', expiry)", "or format('%d', expiry - 1000)"),
    ("the script refunds into a later window", "redis/lua/fixed_window.lua",
     "if marked_end ~= 0 and ends ~= marked_end then", "if false then"),
    ("the script charges a refused request", "redis/lua/steps.lua", "admitted * charged", "charged"),
    ("the script does not count the permits of others", "redis/lua/permits.lua",
     "open - held_elsewhere - held - granted", "open - held - granted"),
    ("a late charge is not given back", "redis/store/request.c",
     "if (check->charged && !check->admitted)", "if (check->charged && !check->admitted && check->request->call)"),
    ("what share admitted is never charged", "redis/store/request.c",
     "ps_fallback_add_debt(store, &check->target, check->cost, context);", "(void)context;"),
    ("what Redis charged late is charged again", "redis/store/request.c",
     "check->admitted && !check->charged && check->send_state != SEND_LOST",
     "check->admitted && !check->decided"),
    ("each node takes the whole limit for its part", "redis/store/fallback.c",
     "(uint128)cost * nodes", "cost + !nodes"),
    ("a replica's word is not waited for", "redis/client/connection.c", "reply->integer > 0", "reply->integer >= 0"),
    ("a copy of an exhausted key is trusted for a minute", "redis/store/exhausted_cache.h",
     "EXHAUSTED_FRESH_NS PENSTOCK_SECOND", "EXHAUSTED_FRESH_NS PENSTOCK_MINUTE"),
    ("a silent connection is never given up", "redis/client/servers.c",
     "channel->overdue && timed_out", "channel->overdue && !channel->connection"),
    ("a call waits for twice the timeout", "redis/client/client.c",
     "+ client->settings->timeout_ms;", "+ 2 * client->settings->timeout_ms;"),
    ("a node keeps its own key secret", "redis/fleet/membership.c",
     "memcpy(membership->record, record, FLEET_RECORD_BYTES);", ""),
    ("a file's override is not applied", "rules/decision/rule_input.c",
     "input->limit_index = table->limits[term];", "input->limit_index = 0;"),
    ("an override by a key's hash is not applied", "rules/config/override.c",
     "index != MAP_NONE || !rule->key_override_secret", "true"),
    ("an overridden key keeps its old rate until its next request", "rules/engine/reload.c",
     "\tps_move_overridden_keys(engine, rule, now);\n", ""),
    ("a calendar ignores its time zone", "rules/time/zone.c", "end_s = later(end_s, unix_s + 1);",
     "end_s = next_first_day(calendar, unix_s / DAY_SECONDS) * DAY_SECONDS;"),
    ("a week starts on Sunday", "rules/time/zone.c", "(day + DAYS_FROM_MONDAY_TO_1970) % 7",
     "(day + DAYS_FROM_MONDAY_TO_1970 + 1) % 7"),
    ("a ramp in Redis runs ahead of its line", "redis/lua/rate_step.lua",
     "step_at(progress, limit.over)", "step_at(progress, divide(limit.over, 2))"),
    ("a warm-up takes an eighth of its time", "rules/config/limits.c", "return read_ramp(reader,",
     "common->warmup_ns /= 8;\n\treturn read_ramp(reader,"),
    ("a ramp starts a second late", "rules/config/limits.c", "&ramp->start_unix_ns, error) &&",
     "&ramp->start_unix_ns, error) && (ramp->start_unix_ns += PENSTOCK_SECOND) &&"),
    ("a key never cools",
     "core/algorithm/variable_bucket.c", "until_ns - turn_ns, true);", "until_ns - turn_ns, false);",
     "return later(later(at_ns + drains_in_ns, cold_at_ns),", "return later(cold_at_ns + PENSTOCK_HOUR,"),
    ("a key never warms", "core/algorithm/variable_bucket.c",
     "if (limit->warmup_ns)\n\t\tnote_demand", "if (false)\n\t\tnote_demand"),
    ("a trial that another rule refuses is spent", "core/resilience/breaker.c",
     "result == PENSTOCK_NO_RESULT ? TRIAL_FREE : TRIAL_PASSED", "TRIAL_PASSED"),
    ("a breaker counts the result of an earlier state", "core/resilience/breaker.c",
     "else if (pass->epoch == breaker->epoch && result != PENSTOCK_NO_RESULT)",
     "else if (breaker->state == PENSTOCK_CLOSED && result != PENSTOCK_NO_RESULT)"),
    ("a full table forgets a live key", "core/limiter/key_lock.c",
     "&context.expiry) || limiter->evict;", "&context.expiry) || true;", "if (limiter->evict) {", "if (true) {"),
    ("one rule's flood can take all the memory", "rules/config/memory.c",
     "rules->keyed_count ? spare / 2 / rules->keyed_count : 0", "0"),
    ("a crash forgets the last epoch", "rules/persist/recovery.c",
     ">= state->saved_at.monotonic_ns", "> state->saved_at.monotonic_ns + 1"),
    ("a ticket works a few times too often", "rules/room/room.h", "TICKET_USES 4", "TICKET_USES 14"),
    ("a room's updates do not reach the other nodes", "redis/lua/room.lua",
     "elseif secret == offered and updates_at", "elseif false and updates_at"),
    ("a visitor need not leave enough for those ahead", "rules/decision/room_stage.c",
     "(request->part) = headroom;", "(request->part) = request->reserve;"),
    ("an abandoned place is kept for 20 s more", "rules/decision/room_place.c",
     "\t\treturn poll_timeout(poll_ns);", "\t\treturn poll_timeout(poll_ns) + 20 * PENSTOCK_SECOND;"),
    ("a room waits for a failed visitor while others succeed", "rules/decision/ticket_stage.c",
     "room->succeeded_ns = now.monotonic_ns;", "room->succeeded_ns = 0;"),
    ("a room never waits for a failed visitor", "rules/decision/room_place.c", "if (is_held)", "if (false)"),
    ("a room opens a second early", "rules/decision/room_request.h",
     "->opens_ns - request->visitor.now_ns, 0)", "->opens_ns - request->visitor.now_ns - PENSTOCK_SECOND, 0)"),
]

# These show only in what reaches a backend.
BACKEND_FAULTS = [
    ("a request that waits is charged as it arrives", "rules/decision/charge.c",
     "return wait ? queue_after_all(", "return wait && !now.unix_ns ? queue_after_all(",
     "!ps_waits_use_turns(eval)", "false"),
    ("a request that joins a queue keeps its other charges", "rules/decision/charge.c",
     "\tps_permits_release(eval, now);\n\tps_refund_locals(eval, now);\n",
     "\tps_permits_release(eval, now);\n", "\t\t\tstore->methods->settle(store, charge, 0);\n", ""),
    ("a breaker is not asked after a wait for a permit", "rules/decision/guard_stage.c",
     "if (!guard_refuses(guard))\n\t\t\task_breaker", "if (!eval->slow->has_waited)\n\t\t\task_breaker"),
    ("a waiter is decided by the rules that it arrived under", "rules/decision/driver.c",
     "eval->stage < STAGE_CHARGE &&", "eval->stage > STAGE_CHARGE &&"),
    ("after a stall, waiters leave together", "rules/queue/queue.c",
     "return latest.cost ?",
     "return !queue ?", "if (turn.expires_ns < later(", "if (!queue && turn.expires_ns < later("),
    ("a token that is used late is forgotten", "rules/queue/queue.c",
     "queue->has_been_late |= left_ns > slot->due_ns;", ""),
    ("a request that has waited keeps its permits", "rules/decision/driver.c",
     "\tps_permits_release(eval, now);\n",
     "\tif (!eval->admitted || !eval->slow->queued_ns)\n\t\tps_permits_release(eval, now);\n"),
    ("a reload that fails late has changed some rules", "rules/engine/reload.c",
     "\t\t\treturn status;\n\t}\n\tfor (size_t i = 0; i < engine->state_count; i++)\n\t\tcommit_state(engine, i, now);",
     "\t\t\treturn status;\n\t\tcommit_state(engine, i, now);\n\t}"),
    ("a rule that leaves the file is forgotten", "rules/engine/reload.c",
     "else if (i < old->rules->count || ps_rule_state_is_live(&old->states[i], now))", "else if (!now.unix_ns)"),
]

# The same, for the simulation of losses.
LOSS_FAULTS = [
    ("a call passes the fence of another server or epoch", "redis/lua/fence.lua",
     "if rest ~= expected:sub(9) or writes < least then", "if false then"),
    ("the fence opens before the nodes have reported", "redis/lua/recovery.lua",
     "waits == 1 and RESTORING or state", "OPEN"),
    ("the last copy to arrive wins", "redis/lua/restore.lua", "is_after(epoch, writes, marker), false", "true, false"),
    ("an old snapshot is taken to have every write of its epoch", "redis/lua/recovery.lua",
     "= its_epoch, its_writes\n", "= its_epoch, 2 ^ 40\n"),
    ("copies are not in the journal", "redis/fleet/copies.c", "if (copy && shard->journal) {", "if (false) {"),
    ("a refund leaves no copy", "redis/store/sending.c", "ps_store_keep_adjusted(batch, reply);", "(void)0;"),
    ("a late node adds nothing", "redis/lua/restore.lua", "adds = not replaces and", "adds = false and"),
    ("a new node takes an empty Redis for a new one", "redis/store/open.c", "RECONNECTING_MS 700", "RECONNECTING_MS 0"),
]


def simulate(copy, name):
    """Returns: what the checker says of the first seed that fails, or None."""
    subprocess.run(["ninja", "-C", copy / "build", name], check=True, stdout=subprocess.DEVNULL)
    program = copy / "build/tests/simulation" / name
    output = subprocess.run([program, "1", str(SEEDS)], capture_output=True, text=True).stdout
    breach = re.search(r"(.*):\n  #.*\nSeed (\d+) failed", output)
    return breach and f"seed {breach[2]}: {breach[1]}"


def plant(text, texts):
    """Returns: the text with the fault in it, or None if the fault's place is not there just once."""
    for there, planted in zip(texts[::2], texts[1::2]):
        if text.count(there) != 1:
            return None
        text = text.replace(there, planted)
    return text


def is_caught(copy, program, name, file, *texts):
    path = copy / "src" / file
    sound = path.read_text()
    path.write_text(plant(sound, texts))
    breach = simulate(copy, program)
    path.write_text(sound)
    print(f"{'caught' if breach else 'MISSED'}  {name}" + (f" ({breach})" if breach else ""), flush=True)
    return bool(breach)


def main():
    programs = {"test_simulation_fleet": FAULTS, "test_simulation_backend": BACKEND_FAULTS,
                "test_simulation_losses": LOSS_FAULTS}
    chosen = [(program, *fault) for program, faults in programs.items() for fault in faults
              if any(part in fault[0] for part in sys.argv[1:] or [""])]
    stale = [f"src/{file} no longer has the place for: {name}" for _, name, file, *texts in chosen
             if not plant((PROJECT / "src" / file).read_text(), texts)]
    if stale:
        return "\n".join(stale)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "penstock"
        shutil.copytree(PROJECT, copy, ignore=shutil.ignore_patterns("build", ".git"))
        # Without asserts, since one could stop the program before the checker has seen the fault.
        subprocess.run(["cmake", "-S", copy, "-B", copy / "build", "-G", "Ninja", "-DPENSTOCK_TESTS=ON",
                        "-DCMAKE_C_FLAGS_RELEASE=-O1 -DNDEBUG"], check=True, stdout=subprocess.DEVNULL)
        return not all([is_caught(copy, *fault) for fault in chosen])


if __name__ == "__main__":
    sys.exit(main())
