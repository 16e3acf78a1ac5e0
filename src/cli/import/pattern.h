/* Converts regular expressions to rule file patterns, whose only wildcard is the star. */
#pragma once

#include "cli/import/draft.h"

/* Supports plain text, ^ $ .* ? and (a|b). Without `is_whole` the expression may match anywhere in a text.
 * Returns: the patterns that together match the same texts, or NULL if it uses anything else. */
GPtrArray *patterns_of_regex(struct draft *draft, const char *regex, bool is_whole);

/* Whether some path might match a pattern of each list. It errs on the side of true. */
bool paths_may_overlap(const GPtrArray *first, const GPtrArray *second);
