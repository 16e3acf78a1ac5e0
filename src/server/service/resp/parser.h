/* Commands as Redis clients send them: arrays of bulk strings, or words on a line. It keeps no state and allocates
 * nothing; a command that is not whole is simply read again. */
#pragma once

#include "util/text.h"

#define RESP_COMMAND_BYTES_MAX (256 << 10)
#define RESP_LINE_BYTES_MAX 4096
#define RESP_WORDS_MAX 520

struct resp_command {
	size_t length; /* in the input; 0 while it is not whole */
	size_t count;  /* 0 for an empty line or array */
	struct penstock_text words[RESP_WORDS_MAX];
};

/* Returns: NULL, or a phrase that says why the input can never become a command. */
const char *resp_parse(struct penstock_text input, struct resp_command *command);
