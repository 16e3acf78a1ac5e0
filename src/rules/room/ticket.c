#include "rules/room/ticket.h"

#include <sodium/utils.h>

#include "rules/config/room.h"

static const char COOKIE_PREFIX[] = "penstock-";
static const char *const subresources[] = { "image", "style", "script", "font", "manifest",
	                                    "audio", "video", "track",  NULL };

static struct ticket sign(const struct key_secret *secret, uint32_t line, uint32_t serial, uint64_t expires_s)
{
	struct ticket ticket;
	char *signature = wire_put(wire_put(ticket.bytes, serial, 4), expires_s, 4);
	const char *end = wire_put(signature, line, 4);
	wire_put_key(signature, ps_key_hash(secret, ticket.bytes, (size_t)(end - ticket.bytes)));
	return ticket;
}

void ps_ticket_write(const struct key_secret *secret, uint32_t line, uint32_t serial, int64_t expires_s,
                     char text[PENSTOCK_TICKET_SIZE])
{
	const struct ticket ticket = sign(secret, line, serial, (uint64_t)expires_s);
	sodium_bin2hex(text, PENSTOCK_TICKET_SIZE, (const unsigned char *)ticket.bytes, TICKET_BYTES);
}

bool ps_ticket_check(const struct ticket *ticket, const struct key_secret *secret, uint32_t line, int64_t now_s,
                     uint32_t *serial)
{
	struct wire_reader wire = { .rest = { ticket->bytes, TICKET_BYTES } };
	*serial = (uint32_t)wire_take(&wire, 4);
	const uint64_t expires_s = wire_take(&wire, 4);
	const struct ticket genuine = sign(secret, line, *serial, expires_s);
	return !sodium_memcmp(ticket, &genuine, TICKET_BYTES) && now_s < (int64_t)expires_s;
}

void ps_cookie_name(const struct penstock_rule *rule, struct penstock_text key, char name[PENSTOCK_COOKIE_NAME_SIZE])
{
	struct key_secret salt = { 0 };
	char digest[4];
	wire_put(salt.bytes, ps_key_hash(&salt, rule->name, strlen(rule->name)).low, 8);
	wire_put(digest, ps_key_hash(&salt, key.bytes, key.length).high, sizeof(digest));
	sodium_bin2hex(mempcpy(name, COOKIE_PREFIX, strlen(COOKIE_PREFIX)), 2 * sizeof(digest) + 1,
	               (const unsigned char *)digest, sizeof(digest));
}

static void add_ticket(struct credentials *credentials, struct penstock_text text)
{
	text = text_trim(text);
	if (credentials->ticket_count < LENGTH_OF(credentials->tickets) && text.length == PENSTOCK_TICKET_SIZE - 1)
		credentials->ticket_count +=
		        !sodium_hex2bin((unsigned char *)credentials->tickets[credentials->ticket_count].bytes,
		                        TICKET_BYTES, text.bytes, text.length, NULL, NULL, NULL);
}

static void add_cookie(struct credentials *credentials, struct penstock_text cookies, const struct penstock_rule *rule,
                       struct penstock_text key)
{
	char wanted[PENSTOCK_COOKIE_NAME_SIZE] = "";
	while (cookies.length) {
		struct penstock_text value = text_cut(&cookies, ';');
		const struct penstock_text name = text_trim(text_cut(&value, '='));
		if (!wanted[0] && text_starts(name, COOKIE_PREFIX))
			ps_cookie_name(rule, key, wanted);
		if (wanted[0] && text_is(name, wanted))
			add_ticket(credentials, value);
	}
}

void ps_credentials_read(struct credentials *credentials, const struct penstock_request *request,
                         const struct penstock_rule *rule, struct penstock_text key)
{
	*credentials = (struct credentials){ 0 };
	for (size_t i = 0; i < request->attribute_count; i++) {
		const struct penstock_attribute *attribute = &request->attributes[i];
		if (text_is(attribute->name, PENSTOCK_TICKET))
			add_ticket(credentials, attribute->value);
		else if (text_is(attribute->name, "header.cookie"))
			add_cookie(credentials, attribute->value, rule, key);
		else if (text_is(attribute->name, FETCH_DESTINATION))
			credentials->is_subresource = text_is_one_of(attribute->value, subresources);
		else if (text_is(attribute->name, "ip"))
			credentials->ip = attribute->value;
	}
}

/* Every request of a visitor comes through here, and sodium_hex2bin takes longer than all the rest of the check. */
static bool decode_token(struct penstock_text text, struct pass_token *token)
{
	if (text.length != sizeof(token->bytes) * 2)
		return false;
	const unsigned char *digits = (const unsigned char *)text.bytes;
	unsigned char values[PASS_BYTES * 2], is_bad = 0;
	for (size_t i = 0; i < sizeof(values); i++) {
		const unsigned char number = (unsigned char)(digits[i] - '0'),
		                    letter = (unsigned char)(digits[i] - 'a');
		values[i] = number < 10 ? number : (unsigned char)(letter + 10);
		is_bad |= (unsigned char)((number >= 10) & (letter >= 6));
	}
	for (size_t i = 0; i < PASS_BYTES; i++)
		token->bytes[i] = (char)(values[2 * i] << 4 | values[2 * i + 1]);
	return !is_bad;
}

static size_t add_tokens(struct penstock_text list, struct pass_token *tokens, size_t count)
{
	while (list.length)
		for (struct penstock_text group = text_cut(&list, ','); group.length && count < PASS_TOKENS_MAX;)
			count += decode_token(text_trim(text_cut(&group, PASS_SEPARATOR)), &tokens[count]);
	return count;
}

size_t ps_pass_tokens_read(const struct penstock_request *request, struct penstock_text cookie_name,
                           struct pass_token tokens[PASS_TOKENS_MAX])
{
	size_t count = 0;
	for (size_t i = 0; i < request->attribute_count; i++) {
		const struct penstock_attribute *attribute = &request->attributes[i];
		if (text_is(attribute->name, PENSTOCK_PASS))
			count = add_tokens(attribute->value, tokens, count);
		if (!text_is(attribute->name, "header.cookie"))
			continue;
		for (struct penstock_text cookies = attribute->value; cookies.length;) {
			struct penstock_text value = text_cut(&cookies, ';');
			if (text_equal(text_trim(text_cut(&value, '=')), cookie_name))
				count = add_tokens(value, tokens, count);
		}
	}
	return count;
}
