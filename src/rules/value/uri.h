/* Normal forms of the parts of an HTTP request, so that a client gains nothing by writing them in another way. */
#pragma once

#include "penstock/rules.h"

/* The path and the query of a request target, which may be a whole URL. */
void ps_split_target(struct penstock_text target, struct penstock_text *path, struct penstock_text *query);

/* A fast test for a path that ps_path_resolve would leave as it is.
 * Returns: the length of the target's path, with *has_upper set; or 0 if the path may need resolving. */
size_t ps_resolved_path_length(struct penstock_text target, bool *has_upper);
bool ps_path_is_resolved(struct penstock_text path);

/* Whether the path has an escaped slash or a backslash. Servers disagree on whether those end a segment. */
bool ps_path_is_ambiguous(struct penstock_text path);

/* Decode the path, resolve //, . and .., and drop ;parameters and a trailing slash. Without `splits_at_ambiguous`, an
 * escaped slash or a backslash stays inside its segment, as "%2f" or a backslash. `out` needs path.length + 1 bytes.
 * Returns: the length. */
size_t ps_path_resolve(struct penstock_text path, bool splits_at_ambiguous, char *out);

/* Whether resolving removes a segment that another server may take for a name: ".", "..", or only ;parameters. */
bool ps_path_has_dot_segments(struct penstock_text path);

/* The segments that ps_path_resolve keeps, each as it was sent, and a trailing slash. The path must not be ambiguous.
 * `out` needs path.length + 1 bytes. Returns: the length. */
size_t ps_path_remove_dot_segments(struct penstock_text path, char *out);

/* A decimal number without the plus sign and zeros that servers pass over: +007.50 is 7.5. Other text is unchanged. */
struct penstock_text ps_number_shorten(struct penstock_text text);

/* Without its port and final dot. */
struct penstock_text ps_host_name(struct penstock_text host);
