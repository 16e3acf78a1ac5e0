/* Tickets, passes and visitors' ids as HTTP fields. */
#pragma once

#include "http/exchange.h"
#include "penstock/room.h"

#define VISITOR_FIELD TEXT("Penstock-Visitor")

/* Whether a trusted proxy says that its client came by HTTPS, so that cookies should be Secure. */
bool came_by_https(const struct client *client, const struct http_head *request);

/* Gives the client the answer's ticket and passes, if there are any, in headers and in cookies. */
void room_fields_give(struct http_fields *fields, const struct penstock_answer *answer, bool is_secure);

/* For a request that failed upstream, and whose visitor keeps its place: tells the client when to come back, and makes
 * a browser do so unless it sent a form. response: the upstream's, or NULL. */
void room_fields_ask_back(struct http_fields *fields, const struct penstock_answer *answer,
                          const struct http_head *request, const struct http_head *response);

/* Adds VISITOR_FIELD, for the upstream, if any of the visits has an id. */
void room_fields_name_visitor(struct http_fields *fields, const struct penstock_visit *visits);

/* Whether the response is for this visitor alone, because it took a pass to get it or it carries a ticket. */
bool room_answer_is_private(const struct penstock_answer *answer);

/* Adds the fields of an upstream's response that are not hop-by-hop, changed so that no shared cache keeps it. */
void room_fields_copy_as_private(struct http_fields *fields, const struct http_head *response);

/* Whether the upstream answered `Penstock-Pass: end`. */
bool room_response_ends_passes(const struct http_head *response);
