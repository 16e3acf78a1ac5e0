/* The nodes' scripts, run in a real Redis on a time that the caller supplies. */
#pragma once

#include <hiredis/hiredis.h>
#include <stdio.h>

/* A test group's set-up and teardown. */
int scripts_start_redis(void **state);
int scripts_stop_redis(void **state);

/* Writes the reply to an EVAL or EVALSHA. The test fails if the script does, or leaves a key with no expiry. */
void scripts_run(FILE *out, const redisReply *command, int64_t unix_ns);

void scripts_copy_data(void);
void scripts_go_back_to_copy(void);
void scripts_forget_slots(unsigned from, unsigned until);
void scripts_forget_all(void);
