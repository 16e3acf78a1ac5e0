/* An upstream's `retry` settings, and one request's attempts. */
#pragma once

#include "http/message.h"
#include "http/upstream/pool.h"
#include "penstock/retry.h"
#include "rules/config/statuses.h"

struct retry_policy {
	struct penstock_retry *retry; /* NULL without `retry`. All workers share its budget */
	struct statuses statuses;
};

/* Start zeroed, and free also after a failure. */
bool retry_policy_read(struct retry_policy *policy, const struct yaml_node *node, struct penstock_error *error);
void retry_policy_free(struct retry_policy *policy);

struct retry_state {
	struct retry_progress {
		struct penstock_attempts attempts;
		bool has_begun;         /* the first attempt has */
		bool keeps_body;        /* the request's `body` has all of it that has arrived */
		bool holds_response;    /* `head` and `body` below have the response that failed */
		bool is_resending;      /* the same attempt again, since its pooled connection had been closed */
		unsigned failed_status; /* of the attempt before this one, or 0 */
		int64_t due_ns;
		const struct pool_target *avoided; /* the server that the attempt before went to */
	} progress;
	struct http_head head;
	struct buffer body;
};
