/* The encoding of a rule's key. Each value follows a varint header that holds twice its length, plus 1 for an address.
 * Stored state is found by a hash of these bytes, so a change would lose it. */
#pragma once

#include "rules/config/rule.h"
#include "util/wire.h"

/* The key of all requests whose key attribute is absent or empty. No other key starts with 0. */
#define KEY_MISSING ((struct penstock_text){ "", 1 })

/* The part of a value that counts for this rule. `block` is room for an address. */
static inline struct penstock_text key_part(const struct rule *rule, const struct attribute_value *value,
                                            struct ip *block)
{
	if (!value->is_ip)
		return rule->exact_key ? value->exact : value->folded;
	if (ps_ip_is_v4(&value->ip))
		return (struct penstock_text){ (const char *)value->ip.bytes + IP_V4_BITS / 8, V4_BYTES };
	*block = ps_ip_truncate(value->ip, rule->ipv6_prefix);
	return BYTES_OF(*block);
}

char *ps_key_append_long(char *end, struct penstock_text part, bool is_ip);

/* Append one value to a key. It writes whole blocks, so that the hash can read them back by store forwarding.
 * `end` needs room for VARINT_BYTES_MAX + part.length bytes, and at least a block. Returns: the new end. */
static inline char *key_append(char *end, struct penstock_text part, bool is_ip)
{
	const size_t header = part.length * 2 + is_ip, length = part.length;
	if (header >= 0x80)
		return ps_key_append_long(end, part, is_ip);
	if (length >= BLOCK_BYTES) {
		memcpy(end + 1 + length - BLOCK_BYTES, part.bytes + length - BLOCK_BYTES, BLOCK_BYTES);
		for (size_t at = BLOCK_BYTES - 1; at + BLOCK_BYTES <= length; at += BLOCK_BYTES)
			memcpy(end + 1 + at, part.bytes + at, BLOCK_BYTES);
		part.length = BLOCK_BYTES;
	}
	const uint64_t first = first_word(part);
	const byte_block block = block_of_words(header | first << 8, first >> 56 | second_word(part) << 8);
	memcpy(end, &block, sizeof(block));
	return end + 1 + length;
}

/* values: one for each of the rule's key attributes, or NULL. If memory runs out, arena->exhausted is set. */
static inline struct penstock_text key_build(const struct rule *rule, const struct attribute_value *const *values,
                                             size_t count, struct arena *arena)
{
	size_t size = 0;
	for (size_t i = 0; i < count; i++) {
		if (!values[i] || !values[i]->folded.length)
			return KEY_MISSING;
		size += VARINT_BYTES_MAX + values[i]->exact.length + sizeof(struct ip);
	}
	char *start = size ? ps_arena_take(arena, size) : NULL, *end = start;
	if (!start)
		return penstock_text("");
	for (size_t i = 0; i < count; i++) {
		struct ip block;
		end = key_append(end, key_part(rule, values[i], &block), values[i]->is_ip);
	}
	return (struct penstock_text){ start, (size_t)(end - start) };
}

/* As penstock_outcome_key. The key may have been cut short. */
size_t ps_key_format(const struct rule *rule, struct penstock_text key, char *buffer, size_t size);
