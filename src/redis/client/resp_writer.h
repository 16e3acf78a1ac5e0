/* Writes commands for Redis into a buffer. A command is an array of strings. */
#pragma once

#include "util/buffer.h"

void ps_resp_array(struct buffer *out, size_t count);
void ps_resp_string(struct buffer *out, const void *bytes, size_t length);
void ps_resp_text(struct buffer *out, const char *text);
void ps_resp_number(struct buffer *out, uint64_t number);
