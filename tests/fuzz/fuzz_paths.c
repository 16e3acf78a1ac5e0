/* Lines: a request target, a forwarding header's value, a host and cookies. Respelling them must gain nothing. */
#include <glib.h>

#include "fuzz.h"
#include "http/client_address.h"
#include "rules/value/uri.h"
#include "server/frontend/page/page.h"
#include "server/frontend/target.h"

#define LIMIT ", algorithm: token-bucket, rate: 1/s}\n"

static struct decider decider;
static struct pages pages;

void fuzz_start(void)
{
	struct penstock_rules *rules =
	        fuzz_rules("rules:\n"
	                   "- {name: exact, match: {path: [/login, /a/b/c]}" LIMIT
	                   "- {name: item, match: {path: '/buy/{item}/{n}'}, key: [param.item, param.n]" LIMIT
	                   "- {name: star, match: {path: ['/api/*', '*.php', '/a*b*c']}, key: path" LIMIT
	                   "- {name: query, unless: {path: /free, ip: 192.0.2.0/24}, key: query.user" LIMIT
	                   "- {name: host, match: {host: ['*.example', shop]}, key: [host, cookie.id]" LIMIT
	                   "- {name: ip, match: {ip: [10.0.0.0/8, '2001:db8::/32']}, key: ip" LIMIT);
	decider = decider_open(rules);
	penstock_rules_free(rules);
	REQUIRE(pages_read(&pages, NULL, &(struct penstock_error){ 0 }));
}

static void resolving_twice_changes_nothing(struct penstock_text path, bool doubtful_slashes)
{
	char *once = malloc(path.length + 1);
	const struct penstock_text resolved = { once, ps_path_resolve(fuzz_text(path), doubtful_slashes, once) };
	if (ps_path_is_resolved(fuzz_text(path)))
		REQUIRE_SAME(resolved, path);
	struct buffer escaped = { 0 };
	for (size_t i = 0; i < resolved.length; i++)
		buffer_append(&escaped, once[i] == '%' ? TEXT("%25") : (struct penstock_text){ once + i, 1 });
	char *twice = malloc(escaped.length + 1);
	const size_t length = ps_path_resolve(fuzz_text(buffer_text(&escaped)), doubtful_slashes, twice);
	REQUIRE_SAME(resolved, ((struct penstock_text){ twice, length }));
	free(twice);
	ps_buffer_free(&escaped);
	free(once);
}

static void upstreams_get_the_path_that_rules_saw(struct penstock_text target)
{
	static struct buffer forwarded, seen, meant;
	if (!target.length || *target.bytes != '/' || memchr(target.bytes, '#', target.length))
		return;
	const enum target_shape shape = target_shape(target);
	if (shape == TARGET_PLAIN || shape == TARGET_AMBIGUOUS)
		return;
	buffer_clear(&forwarded);
	target_write_resolved(&forwarded, target);
	REQUIRE(target_shape(buffer_text(&forwarded)) == TARGET_PLAIN);
	REQUIRE_SAME(fuzz_resolved(target, &seen), fuzz_resolved(buffer_text(&forwarded), &meant));
}

static void respell(struct penstock_text path, struct buffer *out)
{
	static const char *const slashes[] = { "/", "//", "/./", "/x/../", "/%2e/", "/;a=b/" };
	for (size_t i = 0; i < path.length; i++) {
		const char c = path.bytes[i];
		const bool near_escape = (i > 0 && path.bytes[i - 1] == '%') || (i > 1 && path.bytes[i - 2] == '%');
		char text[4] = { g_ascii_toupper(c) };
		if (g_ascii_isalnum(c) && !near_escape && fuzz_random(2))
			g_snprintf(text, sizeof(text), "%%%02x", c);
		buffer_append(out, c == '/' ? penstock_text(slashes[fuzz_random(6)])
		                            : (struct penstock_text){ text, text[1] ? 3 : 1 });
	}
	buffer_append(out, fuzz_random(2) ? TEXT("/") : TEXT(""));
}

static void look(struct penstock_text target, struct penstock_text ip, struct penstock_text rest, struct buffer *out)
{
	const struct penstock_text host = text_cut(&rest, '\n');
	char *exact = fuzz_copy(target);
	const struct penstock_attribute attributes[] = { { penstock_text("path"), { exact, target.length } },
		                                         { penstock_text("ip"), fuzz_text(ip) },
		                                         { penstock_text("host"), fuzz_text(host) },
		                                         { penstock_text("header.cookie"), fuzz_text(rest) } };
	const struct penstock_answer answer =
	        penstock_decide(decider.caller, &(struct penstock_request){ attributes, 4, .look_only = true });
	buffer_clear(out);
	fuzz_describe(&answer, out);
	free(exact);
}

static void spelling_does_not_matter(struct penstock_text target, struct penstock_text ip, struct penstock_text rest)
{
	static struct buffer answer, other_answer, other;
	look(target, ip, rest, &answer);
	struct penstock_text path, query;
	ps_split_target(fuzz_text(target), &path, &query);
	if (!path.length || *path.bytes != '/')
		return;
	buffer_clear(&other);
	respell(fuzz_span(path), &other);
	buffer_append(&other, TEXT("?"));
	buffer_append(&other, fuzz_span(query));
	struct ip address;
	char text[IP_TEXT_SIZE];
	look(buffer_text(&other),
	     ps_parse_ip(fuzz_text(ip), &address) ? penstock_text(ps_ip_format(&address, text)) : ip, rest,
	     &other_answer);
	REQUIRE_SAME(buffer_text(&answer), buffer_text(&other_answer));
}

static struct client identify(struct penstock_text name, struct penstock_text value, bool trusted)
{
	static struct http_head head;
	struct ip_range proxies;
	REQUIRE(!ps_parse_ip_range(penstock_text("10.0.0.0/8"), &proxies));
	const struct client_settings settings = { .trusted = &proxies, .trusted_count = 1, .header = name };
	char *exact = fuzz_copy(value);
	http_head_clear(&head);
	REQUIRE(http_head_add(&head, name, (struct penstock_text){ exact, value.length }));
	struct client client;
	const struct peer peer = { .trusted = trusted, .text_length = 8, .text = "10.0.0.1" };
	client_identify(&client, &settings, &peer, &head);
	free(exact);
	return client;
}

static void clients_cannot_choose_their_address(struct penstock_text name, struct penstock_text value,
                                                struct penstock_text proxy_adds)
{
	struct ip ip;
	REQUIRE(ps_parse_ip(penstock_text(identify(name, value, true).text), &ip));
	REQUIRE(!strcmp(identify(name, value, false).text, "10.0.0.1"));
	struct buffer chain = { 0 };
	buffer_append(&chain, value);
	buffer_append(&chain, proxy_adds);
	REQUIRE(!strcmp(identify(name, buffer_text(&chain), true).text, "2001:db8::9"));
	ps_buffer_free(&chain);
}

static void any_text_is_a_language_list_or_a_template(struct penstock_text accepted, struct penstock_text template)
{
	static struct buffer out;
	const struct page page = { .language = languages_choose(&pages.languages, accepted), .own_text = template };
	buffer_clear(&out);
	page_write(&out, TEXT("{text.message}"), &page);
	REQUIRE(!text_has(buffer_text(&out), '<'));
}

void fuzz(struct penstock_text input)
{
	const struct penstock_text target = text_cut(&input, '\n'), forwarded = text_cut(&input, '\n');
	resolving_twice_changes_nothing(target, true);
	resolving_twice_changes_nothing(target, false);
	upstreams_get_the_path_that_rules_saw(target);
	spelling_does_not_matter(target, forwarded, input);
	any_text_is_a_language_list_or_a_template(forwarded, input);
	clients_cannot_choose_their_address(TEXT("X-Forwarded-For"), forwarded, TEXT(", 2001:db8::9, 10.1.1.1"));
	clients_cannot_choose_their_address(TEXT("Forwarded"), forwarded, TEXT(", for=\"[2001:db8::9]\";proto=http"));
}
