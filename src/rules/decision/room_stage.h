/* A request's stages in a waiting room, on either side of the rules. The first holds it back, or sets its headroom. The
 * others spend its ticket if the rules admit it, and else keep or give it a place. */
#pragma once

#include "rules/decision/stages.h"

/* For the part of a rule that has a room, while the request's attributes last. Only the first room counts. */
void ps_room_plan(struct evaluation *eval, struct rule_part *part);

enum stage ps_stage_room(struct evaluation *eval);
enum stage ps_stage_enter(struct evaluation *eval);
enum stage ps_stage_enter_reply(struct evaluation *eval);
enum stage ps_stage_ticket(struct evaluation *eval);
enum stage ps_stage_spend_reply(struct evaluation *eval);
enum stage ps_stage_number_reply(struct evaluation *eval);
enum stage ps_stage_sync_reply(struct evaluation *eval);

/* Once for each errand, when it is answered or cancelled. */
void ps_room_stage_end_call(struct evaluation *eval);
