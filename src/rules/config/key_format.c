#include "rules/config/key_format.h"

#include <stdio.h>

char *ps_key_append_long(char *end, struct penstock_text part, bool is_ip)
{
	return mempcpy(wire_put_varint(end, part.length * 2 + is_ip), part.bytes, part.length);
}

static struct penstock_text take_part(struct penstock_text *key, bool *is_ip)
{
	struct wire_reader wire = { .rest = *key };
	const size_t header = wire_take_varint(&wire);
	*is_ip = header & 1;
	const size_t length = least(header / 2, wire.rest.length);
	const struct penstock_text part = text_head(wire.rest, *is_ip && length < header / 2 ? 0 : length);
	*key = text_from(wire.rest, length);
	return part;
}

static struct penstock_text format_address(const struct rule *rule, struct penstock_text part, char *buffer,
                                           size_t size)
{
	struct ip ip = { { [10] = 0xff, [11] = 0xff } };
	memcpy(ip.bytes + sizeof(ip.bytes) - part.length, part.bytes, part.length);
	size_t length = strlen(ps_ip_format(&ip, buffer));
	if (part.length > V4_BYTES && rule->ipv6_prefix < 128)
		length += (size_t)snprintf(buffer + length, size - length, "/%u", rule->ipv6_prefix);
	return (struct penstock_text){ buffer, length };
}

static size_t append(char *buffer, size_t length, size_t size, struct penstock_text text)
{
	const size_t taken = least(text.length, size - 1 - length);
	memcpy(buffer + length, text.bytes, taken);
	return length + taken;
}

size_t ps_key_format(const struct rule *rule, struct penstock_text key, char *buffer, size_t size)
{
	const bool missing = text_equal(key, KEY_MISSING);
	size_t length = missing ? append(buffer, 0, size, penstock_text("(missing)")) : 0;
	while (!missing && key.length) {
		char address[IP_TEXT_SIZE + sizeof("/128")];
		bool is_ip;
		struct penstock_text part = take_part(&key, &is_ip);
		if (is_ip && part.length)
			part = format_address(rule, part, address, sizeof(address));
		length = append(buffer, length, size, part);
		if (key.length)
			length = append(buffer, length, size, penstock_text(","));
	}
	buffer[length] = '\0';
	return length;
}

size_t penstock_outcome_key(const struct penstock_answer *answer, size_t index, char *buffer, size_t size)
{
	return ps_key_format(rule_of(answer->outcomes[index].rule), answer->outcomes[index].key, buffer, size);
}
