/* One function for each limiter whose rules can be imported. `paths` ends in NULL, and holds at least one. */
#pragma once

#include "cli/import/draft.h"

void import_sentinel(struct draft *draft, char *const *paths);
void import_resilience4j(struct draft *draft, char *const *paths);
void import_spring_gateway(struct draft *draft, char *const *paths);
void import_envoy(struct draft *draft, char *const *paths);
void import_nginx(struct draft *draft, char *const *paths);

#define DRAFT_API_SECTION "api: {listen: \"127.0.0.1:8081\"}\n"

/* An import does not know the upstream, so the `gateway` section is only suggested. */
#define DRAFT_GATEWAY_HINT                                                                                             \
	"# To serve these rules, give the gateway its upstream, or add an `api` section for forward auth:\n"           \
	"# gateway:\n"                                                                                                 \
	"#   listen: 127.0.0.1:8080\n"                                                                                 \
	"#   upstream: http://127.0.0.1:3000\n"
