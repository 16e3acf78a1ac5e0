/* Linked into a copy of the module, whose time is then the nanoseconds in the file that $CLOCK_FD is open on. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "penstock/limit.h"

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	(void)clock;
	const char *fd = getenv("CLOCK_FD");
	int64_t now_ns;
	if (!fd || pread((int)strtol(fd, NULL, 10), &now_ns, sizeof now_ns, 0) != sizeof now_ns)
		abort();
	*time = (struct timespec){ now_ns / PENSTOCK_SECOND, now_ns % PENSTOCK_SECOND };
	return 0;
}
