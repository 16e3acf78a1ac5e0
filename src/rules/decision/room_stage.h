/* The stages of a request that a waiting room covers. Before the rules are asked, the room either holds the request
 * back or sets its headroom. Afterwards it spends the ticket of an admitted request, and keeps or gives a place in line
 * for a refused one. Private to src/rules. */
#pragma once

#include "rules/decision/stages.h"

/* Plan the part of a rule that has a room. It reads the request's attributes. Only a request's first room counts. */
void ps_room_plan(struct evaluation *eval, struct rule_part *part);

enum stage ps_stage_room(struct evaluation *eval);
enum stage ps_stage_enter(struct evaluation *eval);
enum stage ps_stage_enter_reply(struct evaluation *eval);
enum stage ps_stage_ticket(struct evaluation *eval);
enum stage ps_stage_spend_reply(struct evaluation *eval);
enum stage ps_stage_number_reply(struct evaluation *eval);
enum stage ps_stage_sync_reply(struct evaluation *eval);

/* Call it once for each of the room's calls to the store, when that is answered or cancelled. */
void ps_room_stage_end_call(struct evaluation *eval);
