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
SEEDS = 1000

# The fault, its file under src, the text that is there, and what takes its place.
FAULTS = [
    ("a sliding window's slot expires by its first admission", "core/sliding_window.h",
     "newest->latest_ns = window->at_ns;", "newest->latest_ns = newest->amount ? newest->latest_ns : window->at_ns;"),
    ("a wait is rounded down", "core/bucket.h", "divide_up((uint64_t)ticks,", "divide_down((uint64_t)ticks,"),
    ("a refund frees a slot in the middle of a queue", "core/refund.c",
     "return is_last && (flow->leaky", "return mark && (flow->leaky"),
    ("a clock that steps back opens a window again", "core/fixed_window.h", "if (unix_ns >= window->ends_ns)",
     "if (fixed_window_end(limit, unix_ns) != window->ends_ns)"),
    ("a local charge stays when Redis refuses", "rules/decision.c",
     "\t\tps_ledger_settle(charge, 0, now);\n", "\t\t(void)now;\n"),
    ("a reload forgets what was used", "rules/state/succession.c",
     "if (!from || !to || (from == to", "if (!from || !to || from != to || (from == to",
     "if (!old->ledger || ", "if (old->ledger || "),
    ("a restart starts the clock afresh", "rules/state/load.c",
     "ps_clock_resume(&engine->clock, state->saved_at);", ""),
    ("a key expires a second early in Redis", "redis/lua/limits.lua",
     "string.format('%d', expiry)", "string.format('%d', expiry - 1000)"),
    ("the script refunds into a later window", "redis/lua/fixed_window.lua",
     "if marked_end ~= 0 and ends ~= marked_end then", "if false then"),
    ("the script charges a refused request", "redis/lua/limits.lua", "fits and charge_count or 0", "charge_count"),
    ("the script does not count the permits of others", "redis/lua/permits.lua",
     "and held_elsewhere + held + granted", "and held + granted"),
    ("a late charge is not given back", "redis/store/request.c",
     "if (take->charged && !take->admitted)", "if (take->charged && !take->admitted && take->request->call)"),
    ("what share admitted is never charged", "redis/store/request.c",
     "ps_fallback_owe(store, &take->target, take->cost, notes);", "(void)notes;"),
    ("what Redis charged late is charged again", "redis/store/request.c",
     "take->admitted && !take->charged && take->fate != FATE_LOST", "take->admitted && !take->decided"),
    ("each node takes the whole limit for its part", "redis/store/fallback.c",
     "(uint128)cost * nodes", "cost + !nodes"),
    ("a replica's word is not waited for", "redis/client/link.c", "reply->integer > 0", "reply->integer >= 0"),
    ("a copy of an exhausted key is trusted for a minute", "redis/store/exhausted.h",
     "EXHAUSTED_FRESH_NS PENSTOCK_SECOND", "EXHAUSTED_FRESH_NS PENSTOCK_MINUTE"),
    ("a silent connection is never given up", "redis/client/servers.c",
     "lane->overdue && out_of_patience", "lane->overdue && !lane->link"),
    ("a call waits for twice the timeout", "redis/client/client.c",
     "+ client->settings->timeout_ms;", "+ 2 * client->settings->timeout_ms;"),
    ("a node keeps its own key secret", "redis/store/fleet.c",
     "memcpy(fleet->record, record, FLEET_RECORD_BYTES);", ""),
]


def simulate(copy):
    """Returns: what the checker says of the first seed that fails, or None."""
    subprocess.run(["ninja", "-C", copy / "build", "test_simulation_fleet"], check=True, stdout=subprocess.DEVNULL)
    program = copy / "build/tests/simulation/test_simulation_fleet"
    output = subprocess.run([program, "1", str(SEEDS)], capture_output=True, text=True).stdout
    breach = re.search(r"(.*):\n  #.*\nSeed (\d+) failed", output)
    return breach and f"seed {breach[2]}: {breach[1]}"


def is_caught(copy, name, file, *texts):
    path = copy / "src" / file
    sound = faulty = path.read_text()
    for there, planted in zip(texts[::2], texts[1::2]):
        if faulty.count(there) != 1:
            sys.exit(f"{name}: src/{file} should have this once: {there}")
        faulty = faulty.replace(there, planted)
    path.write_text(faulty)
    breach = simulate(copy)
    path.write_text(sound)
    print(f"{'caught' if breach else 'MISSED'}  {name}" + (f" ({breach})" if breach else ""), flush=True)
    return bool(breach)


def main():
    chosen = [fault for fault in FAULTS if any(part in fault[0] for part in sys.argv[1:] or [""])]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "penstock"
        shutil.copytree(PROJECT, copy, ignore=shutil.ignore_patterns("build", ".git"))
        subprocess.run(["cmake", "-S", copy, "-B", copy / "build", "-G", "Ninja", "-DPENSTOCK_TESTS=ON",
                        "-DCMAKE_C_FLAGS_RELEASE=-O1"], check=True, stdout=subprocess.DEVNULL)
        return not all([is_caught(copy, *fault) for fault in chosen])


if __name__ == "__main__":
    sys.exit(main())
