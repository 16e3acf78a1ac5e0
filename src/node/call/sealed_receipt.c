#include "node/call/sealed_receipt.h"

#include <errno.h>
#include <sodium.h>

#define BASE64 sodium_base64_VARIANT_URLSAFE_NO_PADDING
#define ID_BYTES crypto_aead_chacha20poly1305_ietf_NPUBBYTES /* the id is the cipher's nonce */
#define HEAD_BYTES (1 + ID_BYTES)
#define TAG_BYTES crypto_aead_chacha20poly1305_ietf_ABYTES
#define FIELD_BYTES_MAX (8 + 5 * VARINT_BYTES_MAX)

/* The first byte. Each makes the text start with a letter, so that no command line takes it for an option. */
enum receipt_format {
	SEALED_BY_FLEET = 4,
	SEALED_BY_NODE = 8,
	SEALED_BEFORE_JOINING = 0x9b, /* by a node of a fleet that had not reached Redis yet, with its own secret */
};

/* Returns: NULL if the secret is not known. */
static const unsigned char *key_for(struct receipt_sealer *sealer, enum receipt_format format)
{
	unsigned char secret[FLEET_SECRET_BYTES] = { 0 };
	if (format != SEALED_BY_FLEET)
		memcpy(secret, sealer->node_secret, sizeof(*sealer->node_secret));
	else if (!sealer->store || !ps_fleet_secret(sealer->store, secret))
		return NULL;
	if (memcmp(secret, sealer->secret, sizeof(secret)) != 0 || sodium_is_zero(sealer->key, sizeof(sealer->key))) {
		memcpy(sealer->secret, secret, sizeof(secret));
		crypto_generichash(sealer->key, sizeof(sealer->key), (const unsigned char *)"receipt", 7, secret,
		                   sizeof(secret));
	}
	return sealer->key;
}

void ps_receipt_seal(struct receipt_sealer *sealer, const struct receipt *receipt, struct buffer *out)
{
	char *head = buffer_open(out, HEAD_BYTES + FIELD_BYTES_MAX + receipt->charges.length + TAG_BYTES);
	if (!head)
		return;
	const unsigned char *fleet_key = key_for(sealer, SEALED_BY_FLEET);
	const enum receipt_format format = fleet_key       ? SEALED_BY_FLEET
	                                   : sealer->store ? SEALED_BEFORE_JOINING
	                                                   : SEALED_BY_NODE;
	unsigned char *fields =
	        wire_put(wire_put(wire_put(head, format, 1), receipt->id.issuer, 8), receipt->id.serial, 4);
	char *end = wire_put_varint(wire_put(fields, receipt->node, 8), receipt->flags);
	end = wire_put_varint(end, (uint64_t)receipt->expires_unix_ms);
	end = wire_put_varint(end, (uint64_t)receipt->key_outlives_ms);
	end = put_text(wire_put_varint(wire_put_varint(end, receipt->worker), receipt->slot), receipt->charges);
	crypto_aead_chacha20poly1305_ietf_encrypt(fields, NULL, fields, (size_t)(end - (char *)fields), NULL, 0, NULL,
	                                          fields - ID_BYTES, fleet_key ? fleet_key : key_for(sealer, format));
	buffer_close(out, end + TAG_BYTES);
}

int ps_receipt_open(struct receipt_sealer *sealer, struct penstock_text sealed, char *plain, struct receipt *receipt)
{
	const unsigned char *head = (const unsigned char *)sealed.bytes;
	if (sealed.length < HEAD_BYTES + TAG_BYTES ||
	    (*head != SEALED_BY_FLEET && *head != SEALED_BY_NODE && *head != SEALED_BEFORE_JOINING))
		return -EBADMSG;
	const unsigned char *key = key_for(sealer, *head);
	if (!key || crypto_aead_chacha20poly1305_ietf_decrypt((unsigned char *)plain, NULL, NULL, head + HEAD_BYTES,
	                                                      sealed.length - HEAD_BYTES, NULL, 0, head + 1, key))
		return sealer->store && (!key || *head == SEALED_BEFORE_JOINING) ? -EAGAIN : -EBADMSG;
	struct wire_reader wire = { { plain, sealed.length - HEAD_BYTES - TAG_BYTES }, false };
	receipt->id = (struct receipt_id){ (uint64_t)wire_get(head + 1, 8), (uint32_t)wire_get(head + 9, 4) };
	receipt->node = wire_take(&wire, 8);
	receipt->flags = (unsigned)wire_take_varint(&wire);
	receipt->expires_unix_ms = (int64_t)wire_take_varint(&wire);
	receipt->key_outlives_ms = (int64_t)wire_take_varint(&wire);
	receipt->worker = (uint32_t)wire_take_varint(&wire);
	receipt->slot = (uint32_t)wire_take_varint(&wire);
	receipt->charges = wire.rest;
	return wire.failed ? -EBADMSG : 0;
}

size_t ps_receipt_text_size(size_t length)
{
	return sodium_base64_encoded_len(length, BASE64);
}

void ps_receipt_format(struct penstock_text sealed, char *text)
{
	sodium_bin2base64(text, ps_receipt_text_size(sealed.length), (const unsigned char *)sealed.bytes, sealed.length,
	                  BASE64);
}

struct penstock_text ps_receipt_parse(struct penstock_text text, char bytes[RECEIPT_BYTES_MAX])
{
	size_t length;
	const bool is_base64 = !sodium_base642bin((unsigned char *)bytes, RECEIPT_BYTES_MAX, text.bytes, text.length,
	                                          NULL, &length, NULL, BASE64);
	return (struct penstock_text){ bytes, is_base64 ? length : 0 };
}
