#include "core/table/entry.h"

#include <sched.h>
#include <time.h>

#define SPINS 64  /* a lock is held for some nanoseconds, unless its holder has lost the CPU */
#define YIELDS 64 /* a yield does not give way to a holder of lower priority; a sleep does */

void ps_entry_back_off(unsigned attempts)
{
	if (attempts < SPINS) {
#ifdef __x86_64__
		__builtin_ia32_pause();
#endif
	} else if (attempts < SPINS + YIELDS) {
		sched_yield();
	} else {
		nanosleep(&(struct timespec){ .tv_nsec = 50000 }, NULL);
	}
}
