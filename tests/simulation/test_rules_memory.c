#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "penstock/room.h"
#include "rules/body/body.h"
#include "rules/config/override.h"
#include "rules/match/routes.h"
#include "rules/persist/state_file.h"
#include "simulation/shortage.h"

#define REQUEST(...) request_of((struct penstock_attribute[16]){ 0 }, (const char *[]){ __VA_ARGS__, NULL })
#define USERS 150 /* enough for a table to grow */

static int64_t now_ns = 20000 * PENSTOCK_DAY;
static struct penstock_engine *engine;
static struct penstock_caller *caller;
static struct penstock_error error;

static int64_t read_clock(void *context)
{
	(void)context;
	return now_ns;
}

static const struct penstock_clock fake_clock = { read_clock, read_clock, NULL, NULL };

static struct penstock_request request_of(struct penstock_attribute *attributes, const char *const *texts)
{
	struct penstock_request request = { .attributes = attributes, .queues = true };
	for (; *texts; texts += 2)
		attributes[request.attribute_count++] =
		        (struct penstock_attribute){ penstock_text(texts[0]), penstock_text(texts[1]) };
	return request;
}

static bool ran_short(struct penstock_answer answer)
{
	return answer.verdict == PENSTOCK_UNAVAILABLE && answer.status != -EINVAL;
}

static struct penstock_answer decide(struct penstock_request request)
{
	struct penstock_answer answer;
	AGAIN_IF(ran_short(answer = penstock_decide(caller, &request)));
	return answer;
}

static void expect(struct penstock_request request, enum penstock_verdict verdict, uint64_t remaining)
{
	const struct penstock_answer answer = decide(request);
	assert_int_equal(answer.status, 0);
	assert_int_equal(answer.verdict, verdict);
	assert_int_equal(answer.remaining.units, remaining);
}

static int take_over(struct penstock_rules *rules, const struct saved_state *saved)
{
	struct penstock_engine *next;
	struct penstock_caller *next_caller = NULL;
	int status = penstock_engine_new(
	        rules, &(struct penstock_engine_options){ .clock = &fake_clock, .follows = engine }, &next);
	if (status)
		return status;
	ps_state_enable(next);
	if ((saved && (status = ps_state_load(next, saved, NULL))) ||
	    (status = penstock_caller_new(next, NULL, &next_caller)) || (status = penstock_engine_take_over(next))) {
		penstock_caller_free(next_caller);
		penstock_engine_free(next);
		return status;
	}
	penstock_caller_free(caller);
	penstock_engine_free(engine);
	caller = next_caller;
	engine = next;
	return 0;
}

static void put_in_force(const char *yaml, const struct saved_state *saved)
{
	struct penstock_rules *rules;
	shortage_pause();
	assert_int_equal(penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error), 0);
	shortage_resume();
	MUST_SUCCEED(take_over(rules, saved));
	penstock_rules_free(rules);
}

static void stop(void)
{
	penstock_caller_free(caller);
	penstock_engine_free(engine);
	caller = NULL;
	engine = NULL;
}

/* ---- Loading and deciding ---- */

static struct penstock_text every_setting;

static void use_every_setting(void)
{
	struct penstock_rules *rules;
	MUST_SUCCEED(penstock_rules_parse(every_setting, "rules.yaml", &rules, &error));
	MUST_SUCCEED(take_over(rules, NULL));
	penstock_rules_free(rules);

	const struct penstock_request buy =
	        REQUEST("path", "/Buy//%41b?vip=Y%45S", "method", "get", "host", "Shop.Example:80", "header.cookie",
	                "id=%41", "ip", "2001:db8::1", "jwt.plan", "gold");
	for (uint64_t left = 3; left--;)
		expect(buy, PENSTOCK_ALLOW, left);
	expect(buy, PENSTOCK_DENY, 0);
	MUST_SUCCEED(penstock_give_back(caller, &buy));
	expect(buy, PENSTOCK_ALLOW, 0);
	MUST_SUCCEED(penstock_forget(caller, &buy, NULL));
	expect(buy, PENSTOCK_ALLOW, 2);
	expect(REQUEST("path", "/x%2f..%2fpay", "body.amount", "2.50", "ip", "192.0.2.7"), PENSTOCK_ALLOW, 750);
	assert_int_equal(decide(REQUEST("path", "/pay", "body.amount", "much")).status, -EINVAL);
	expect(REQUEST("path", "/seat", "user", "ann"), PENSTOCK_ALLOW, 0);

	const struct penstock_request login = REQUEST("path", "/login", "user", "ann");
	expect(login, PENSTOCK_ALLOW, 0);
	expect(login, PENSTOCK_DENY, 0);
	stop();
}

TEST(a_rule_file_loads_and_decides_as_ever_or_says_that_memory_ran_out)
{
	char *bytes;
	assert_int_equal(ps_document_read("every_setting.yaml", &bytes, &every_setting.length, &error), 0);
	every_setting.bytes = bytes;
	assert_true(fail_each_allocation(use_every_setting) > 300);
	free(bytes);
}

static void read_files(void)
{
	static const char yaml[] = "rules: [{name: a, algorithm: fixed-window, rate: 1/s,\n"
	                           "  on_refuse: {file: every_setting.yaml, headers: {Content-Type: text/plain}}}]";
	struct penstock_rules *rules;
	MUST_SUCCEED(penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error));
	penstock_rules_free(rules);
	MUST_SUCCEED(penstock_rules_load("/dev/null", &rules, &error));
	penstock_rules_free(rules);
}

TEST(so_do_files)
{
	assert_true(fail_each_allocation(read_files) > 30);
}

/* ---- Reloads, restarts and overrides ---- */

#define RULES(first, second)                                                                                           \
	"rules:\n- {name: a, key: user, " first "}\n- {name: b, key: user, " second "}\n"                              \
	"- {name: c, match: {path: /login}, algorithm: fixed-window, rate: 1/day, block_for: 1h}\n"

static const char before[] = RULES("algorithm: sliding-window, rate: 2/h", "algorithm: token-bucket, rate: 2/h");
static const char after[] =
        RULES("algorithm: sliding-window, rate: 5/h, overrides: {vip: 9/h}", "algorithm: fixed-window, rate: 7/day");

static struct penstock_answer decide_for(unsigned user)
{
	char name[16];
	snprintf(name, sizeof name, "%u", user);
	return decide(REQUEST("user", name));
}

static void use_one_each(void)
{
	put_in_force(before, NULL);
	shortage_pause();
	for (unsigned user = 0; user < USERS; user++)
		assert_int_equal(decide_for(user).verdict, PENSTOCK_ALLOW);
	expect(REQUEST("path", "/login"), PENSTOCK_ALLOW, 0);
	expect(REQUEST("path", "/login"), PENSTOCK_DENY, 0);
	shortage_resume();
}

static void find_one_used_each(uint64_t first_count, uint64_t second_count)
{
	shortage_pause();
	for (unsigned user = 0; user < USERS; user++) {
		const struct penstock_answer answer = decide_for(user);
		assert_int_equal(answer.outcomes[0].decision.remaining, first_count - 2);
		assert_int_equal(answer.outcomes[1].decision.remaining, second_count - 2);
	}
	stop();
}

static void reload(void)
{
	use_one_each();
	put_in_force(after, NULL);
	find_one_used_each(5, 7);
}

TEST(a_reload_forgets_nothing)
{
	assert_true(fail_each_allocation(reload) > 30);
}

static int save(int file)
{
	assert_int_equal(ftruncate(file, 0), 0);
	assert_int_equal(lseek(file, 0, SEEK_SET), 0);
	return ps_state_save(engine, penstock_text("notes"), NULL, file);
}

static void restart_with(const char *yaml)
{
	static char bytes[1 << 16];
	struct saved_state saved;
	const int file = memfd_create("state", MFD_CLOEXEC);
	MUST_SUCCEED(save(file));
	const size_t length = (size_t)pread(file, bytes, sizeof bytes, 0);
	close(file);
	stop();
	assert_null(ps_state_parse((struct penstock_text){ bytes, length }, &saved));
	put_in_force(yaml, &saved);
}

static void restart(void)
{
	use_one_each();
	restart_with(after);
	find_one_used_each(5, 7);
}

TEST(a_restart_forgets_nothing)
{
	assert_true(fail_each_allocation(restart) > 30);
}

static int override_a_key(struct penstock_rules *base)
{
	struct penstock_rules *derived = ps_rules_derive(base);
	struct arena arena = { 0 };
	const struct penstock_rule *rule = penstock_rules_at(base, 0);
	const struct limit_override override = { rule, ps_key_of_values(rule, (const char *[]){ "Ann" }, &arena),
		                                 .limit = "1/h" };
	const bool is_made = derived && !arena.exhausted && ps_rules_override(derived, &override, &error);
	const int status = is_made ? take_over(derived, NULL) : -ENOMEM;
	ps_arena_free(&arena);
	penstock_rules_free(derived);
	return status;
}

static void override(void)
{
	struct penstock_rules *rules;
	shortage_pause();
	assert_int_equal(penstock_rules_parse(penstock_text(before), "rules.yaml", &rules, &error), 0);
	assert_int_equal(take_over(rules, NULL), 0);
	expect(REQUEST("user", "Ann"), PENSTOCK_ALLOW, 1);
	shortage_resume();
	MUST_SUCCEED(override_a_key(rules));
	expect(REQUEST("user", "Ann"), PENSTOCK_DENY, 0);
	penstock_rules_free(rules);
	stop();
}

TEST(an_override_holds_or_is_refused)
{
	assert_true(fail_each_allocation(override) > 10);
}

/* ---- A waiting room ---- */

static const char sale[] = "rules: [{name: sale, algorithm: token-bucket, rate: 1/s, on_refuse: {waiting_room: true}}]";

static bool takes_a_place(struct penstock_place *place, uint64_t number)
{
	const struct penstock_answer answer = decide(REQUEST(PENSTOCK_TICKET, place->ticket));
	assert_int_equal(answer.verdict, PENSTOCK_DENY);
	if (answer.place && *answer.place->ticket)
		*place = *answer.place;
	return place->number == number;
}

static void wait_in_line(void)
{
	struct penstock_place first = { 0 }, second = { 0 };
	put_in_force(sale, NULL);
	expect(REQUEST("user", "early"), PENSTOCK_ALLOW, 0);
	AGAIN_IF(!takes_a_place(&first, 1));
	shortage_end(); /* a visitor who could not be put in line is put there when it returns */
	assert_true(takes_a_place(&first, 1));
	AGAIN_IF(!takes_a_place(&second, 2));
	shortage_end();
	assert_true(takes_a_place(&second, 2));

	now_ns += PENSTOCK_SECOND;
	AGAIN_IF(decide(REQUEST(PENSTOCK_TICKET, first.ticket)).verdict != PENSTOCK_ALLOW);
	restart_with(sale);
	now_ns += PENSTOCK_SECOND;
	assert_int_equal(decide(REQUEST("user", "late")).verdict, PENSTOCK_DENY);
	AGAIN_IF(decide(REQUEST(PENSTOCK_TICKET, second.ticket)).verdict != PENSTOCK_ALLOW);
	stop();
}

TEST(a_waiting_room_keeps_its_order)
{
	assert_true(fail_each_allocation(wait_in_line) > 30);
}

/* ---- What the gateway borrows ---- */

static void read_a_body_and_route(void)
{
	const struct penstock_text input = penstock_text("body.amount");
	const struct body body = { penstock_text("application/json"), penstock_text(""),
		                   penstock_text("{\"amount\": 5}") };
	struct body_reader *reader;
	struct body_result findings;
	AGAIN_IF(!(reader = ps_body_reader_new(&input, 1, "body.")));
	AGAIN_IF((findings = ps_body_read(reader, &body)).status == 503);
	assert_int_equal(findings.count, 1);
	ps_body_reader_free(reader);

	struct yaml_document *document;
	struct matcher *routes;
	struct match_state *match;
	MUST_SUCCEED(
	        ps_document_parse(penstock_text("routes: [{match: {path: /a}}, {}]"), "routes", &document, &error));
	const struct yaml_node *list = ps_yaml_get(ps_document_root(document), "routes");
	AGAIN_IF(!(routes = ps_routes_new(list->items, list->count, &error)));
	AGAIN_IF(!(match = ps_match_state_new(routes)));
	const struct penstock_request request = REQUEST("path", "/%41");
	MUST_SUCCEED(ps_routes_find(match, &request));
	ps_match_state_free(match);
	ps_matcher_free(routes);
	ps_document_free(document);
}

TEST(bodies_and_routes_are_never_misread)
{
	assert_true(fail_each_allocation(read_a_body_and_route) > 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SHORTAGE_TEST(a_rule_file_loads_and_decides_as_ever_or_says_that_memory_ran_out),
		SHORTAGE_TEST(so_do_files),
		SHORTAGE_TEST(a_reload_forgets_nothing),
		SHORTAGE_TEST(a_restart_forgets_nothing),
		SHORTAGE_TEST(an_override_holds_or_is_refused),
		SHORTAGE_TEST(a_waiting_room_keeps_its_order),
		SHORTAGE_TEST(bodies_and_routes_are_never_misread),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
