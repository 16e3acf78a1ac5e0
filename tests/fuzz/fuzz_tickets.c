/* Visits to a waiting room, and to one with passes. Each step is a letter, a visitor and perhaps more. Tickets are also
 * signed here, with the room's own secret, so that the code behind the signature is reached. */
#include "fuzz.h"
#include "rules/engine/internal.h"
#include "rules/room/room.h"

#define VISITORS 8

static struct penstock_rules *rules;
static struct decider decider;
static struct penstock_place places[VISITORS];
static int64_t admitted;
static bool has_forged;

void fuzz_start(void)
{
	rules = fuzz_rules("rules: [{name: r, unless: {area: '*'}, algorithm: token-bucket, rate: 1/s, on_refuse: "
	                   "{waiting_room: true}},"
	                   " {name: p, match: {area: door}, algorithm: token-bucket, rate: 1000/s, on_refuse: "
	                   "{waiting_room: {pass: 1s, protects: {area: cart}}}}]");
}

static void knock(struct penstock_place *place, const char *name, struct penstock_text value)
{
	char *exact = fuzz_copy(value);
	const struct penstock_attribute attributes[] = { { penstock_text(name), { exact, value.length } },
		                                         { penstock_text("ip"), penstock_text("192.0.2.1") } };
	const struct penstock_answer answer =
	        penstock_decide(decider.caller, &(struct penstock_request){ attributes, 2, .queues = true });
	free(exact);
	admitted += answer.verdict == PENSTOCK_ALLOW;
	REQUIRE(!answer.status && admitted <= 1 + (fuzz_now_ns - FUZZ_START_NS) / PENSTOCK_SECOND);
	if (!answer.place || !answer.place->ticket[0])
		return;
	*place = *answer.place;
	REQUIRE(place->wait_ns >= 0 && place->expires_in_ns > 0 && place->number);
	REQUIRE(has_forged || place->number <= penstock_room_waiting(decider.engine, answer.rule));
}

static struct visitor identify(const char *name, struct penstock_text value)
{
	const struct penstock_attribute attribute = { penstock_text(name), fuzz_text(value) };
	struct credentials credentials;
	ps_credentials_read(&credentials, &(struct penstock_request){ &attribute, 1, .queues = true },
	                    penstock_rules_at(rules, 0), penstock_text(""));
	return ps_room_find(decider.engine->states[0].room, penstock_text(""), &credentials,
	                    (struct moment){ fuzz_now_ns, fuzz_now_ns });
}

static void come_with_cookie(struct penstock_place *place, struct penstock_text other_cookies)
{
	struct buffer cookies = { 0 };
	buffer_append(&cookies, other_cookies);
	buffer_append(&cookies, penstock_text(place->cookie_name));
	buffer_append(&cookies, TEXT("="));
	buffer_append(&cookies, penstock_text(place->ticket));
	knock(place, "header.cookie", buffer_text(&cookies));
	ps_buffer_free(&cookies);
}

static void come_with_altered_ticket(struct penstock_place *place, size_t index)
{
	char *digit = &place->ticket[index % (PENSTOCK_TICKET_SIZE - 1)];
	const bool was_good = identify(PENSTOCK_TICKET, penstock_text(place->ticket)).has_ticket;
	*digit = *digit == '0' ? '1' : '0';
	REQUIRE(!was_good || !identify(PENSTOCK_TICKET, penstock_text(place->ticket)).has_ticket);
	knock(place, PENSTOCK_TICKET, penstock_text(place->ticket));
}

/* A room has a bit for each number, so the numbers stay small. */
static void sign_ticket(struct penstock_place *place, uint64_t serial, uint64_t lasts_s)
{
	const struct visitor visitor = identify(PENSTOCK_TICKET, TEXT(""));
	has_forged = true;
	ps_ticket_write(&visitor.secret, visitor.line, (uint32_t)(serial >> 1 | (serial & 1 ? SERIAL_EARLY : 0)),
	                fuzz_now_ns / PENSTOCK_SECOND + (int64_t)lasts_s, place->ticket);
}

/* Each admission counts against the ticket. */
static void come_with_ticket(struct penstock_place *place)
{
	const int64_t admitted_before = admitted;
	const struct visitor before = identify(PENSTOCK_TICKET, penstock_text(place->ticket));
	knock(place, PENSTOCK_TICKET, penstock_text(place->ticket));
	const struct visitor after = identify(PENSTOCK_TICKET, penstock_text(place->ticket));
	REQUIRE(admitted == admitted_before || !after.has_ticket ||
	        (after.uses.all == before.uses.all + 1 && after.uses.all < TICKET_USES));
}

/* Only the pass that was given opens the protected page, whatever text comes with it. */
static void come_with_pass(const char *name, struct penstock_text text, bool adds_genuine)
{
	struct penstock_attribute attributes[] = { { TEXT("area"), TEXT("door") },
		                                   { penstock_text(name), TEXT("") },
		                                   { TEXT(PENSTOCK_PASS), TEXT("") } };
	const struct penstock_request request = { attributes, LENGTH_OF(attributes), .queues = true };
	char *exact = fuzz_copy(text), genuine[PENSTOCK_PASS_SIZE] = "";
	attributes[1].value = (struct penstock_text){ exact, text.length };
	const struct penstock_answer answer = penstock_decide(decider.caller, &request);
	REQUIRE(answer.verdict == PENSTOCK_ALLOW && answer.visit->pass[0]);
	if (adds_genuine)
		memcpy(genuine, answer.visit->pass, sizeof(genuine));
	attributes[0].value = TEXT("cart");
	attributes[2] = attributes[1];
	attributes[1] = (struct penstock_attribute){ TEXT(PENSTOCK_PASS), penstock_text(genuine) };
	REQUIRE((penstock_decide(decider.caller, &request).verdict == PENSTOCK_ALLOW) == adds_genuine);
	free(exact);
}

static void step(struct penstock_text *input)
{
	const char action = (char)fuzz_take(input, 1);
	const uint64_t number = fuzz_take(input, 1);
	struct penstock_place *place = &places[number % VISITORS];
	if (action == 'w') {
		fuzz_now_ns += (int64_t)(number * number * number) * 10000;
	} else if (action == 'c') {
		come_with_cookie(place, text_cut(input, '\n'));
	} else if (action == 'a') {
		come_with_altered_ticket(place, (size_t)fuzz_take(input, 1));
	} else if (action == 's') {
		sign_ticket(place, fuzz_take(input, 2), number);
	} else if (action == 'p') {
		come_with_pass(number & 1 ? PENSTOCK_PASS : "header.cookie", text_cut(input, '\n'), number & 2);
	} else if (action == 'g') {
		const struct penstock_text guess = text_cut(input, '\n');
		REQUIRE(!identify(PENSTOCK_TICKET, guess).has_ticket);
		knock(place, PENSTOCK_TICKET, guess);
	} else {
		come_with_ticket(place);
	}
}

void fuzz(struct penstock_text input)
{
	decider = decider_open(rules);
	memset(places, 0, sizeof(places));
	admitted = 0;
	has_forged = false;
	for (int steps = 0; input.length && steps < 500; steps++)
		step(&input);
	decider_close(decider);
}
