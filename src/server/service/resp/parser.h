/* Parses commands as Redis clients send them: arrays of bulk strings, or words on a line. It keeps no state and
 * allocates nothing. An incomplete command is parsed again from its start when more has arrived. */
#pragma once

#include "util/text.h"

#define RESP_COMMAND_BYTES_MAX (256 << 10)
#define RESP_LINE_BYTES_MAX 4096
#define RESP_WORDS_MAX 520

struct resp_command {
	size_t length; /* how much of the input it takes; 0 while it is incomplete */
	size_t count;  /* 0 for an empty line or array */
	struct penstock_text words[RESP_WORDS_MAX];
};

/* Returns: NULL, or a phrase that says why the input can never become a command. */
const char *resp_parse(struct penstock_text input, struct resp_command *command);
