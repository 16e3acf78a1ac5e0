#include "util/thread.h"

#include <signal.h>

#include "util/macros.h"

int ps_thread_create(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
	static const int faults[] = { SIGBUS, SIGFPE, SIGILL, SIGSEGV };
	sigset_t blocked, before;
	sigfillset(&blocked);
	for (size_t i = 0; i < LENGTH_OF(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	const int error = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -error;
}
