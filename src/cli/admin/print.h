/* Prints the admin API's answers in plain words, on stdout. */
#pragma once

#include <jansson.h>

void print_status(const json_t *status);
void print_reload(const json_t *answer);
void print_hot_keys(const json_t *answer);
void print_key(const json_t *answer);
void print_reset(const json_t *answer);
void print_explanation(const json_t *answer);
void print_override(const json_t *override);
void print_end(const json_t *answer);
void print_room(const json_t *answer);
void print_adjusted(const json_t *answer);
void print_standing_change(const json_t *answer);
