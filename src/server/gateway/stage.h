/* What the two halves of a request's state machine, request.c and relay.c, share. Private to src/server/gateway */
#pragma once

#include "server/gateway/request.h"

static inline bool may_follow(enum proxied_stage stage, enum proxied_stage next)
{
	switch (next) {
	case PROXIED_INSPECTING:
		return stage == PROXIED_UNUSED || stage == PROXIED_CLAIMING || stage == PROXIED_DECIDING ||
		       stage == PROXIED_BACKING_OFF;
	case PROXIED_CLAIMING:
	case PROXIED_DECIDING:
		return stage == PROXIED_INSPECTING;
	case PROXIED_LOOKING_UP:
		return stage == PROXIED_DECIDING;
	case PROXIED_FORWARDING:
		return stage == PROXIED_DECIDING || stage == PROXIED_FORWARDING;
	case PROXIED_BACKING_OFF:
	case PROXIED_DETACHED:
		return stage == PROXIED_FORWARDING;
	case PROXIED_REPLIED:
		return stage != PROXIED_UNUSED && stage != PROXIED_REPLIED && stage != PROXIED_DETACHED;
	case PROXIED_UNUSED: /* a job or a timer that is pending must be withdrawn first */
		return stage != PROXIED_UNUSED && stage != PROXIED_DECIDING && stage != PROXIED_BACKING_OFF;
	}
	return false;
}

static inline void move_to(struct proxied_request *proxied, enum proxied_stage next)
{
	assert(may_follow(proxied->stage, next));
	proxied->stage = next;
}

/* request.c */
void proxied_inspect(struct proxied_request *proxied);
void proxied_write_log_line(struct proxied_request *proxied);
void proxied_reply_error(struct proxied_request *proxied, unsigned status, const char *detail);
void proxied_reply_upstream_failure(struct proxied_request *proxied, unsigned status);
void proxied_reply_refusal(struct proxied_request *proxied);
void proxied_withdraw_and_close(struct proxied_request *proxied);

/* relay.c */
void proxied_forward(struct proxied_request *proxied);
void proxied_release_permits(struct proxied_request *proxied);
