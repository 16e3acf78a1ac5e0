#pragma once

#include <pthread.h>

/* Starts a thread with signals blocked, since a program's signals are for its own threads. A broken pipe or a file size
 * limit is then an error from write(). The signals for the thread's own faults, such as SIGBUS, stay unblocked, or the
 * kernel would end the process without running the program's handler. Returns: 0 or -errno. */
int ps_thread_create(pthread_t *thread, void *(*run)(void *argument), void *argument);
