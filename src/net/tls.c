/* OpenSSL reads straight from the bytes that the lower transport delivers and writes straight to it, so the layer
 * buffers nothing but what its owner writes during the handshake. */
#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/address.h"
#include "net/tls_context.h"
#include "util/buffer.h"

#define RECORD_SIZE SSL3_RT_MAX_PLAIN_LENGTH

/* Records that go out in one system call. */
struct record_batch {
	size_t length;
	char bytes[8 * SSL3_RT_MAX_PACKET_SIZE];
};

struct tls {
	struct transport transport;
	struct transport *lower;
	struct tls_context *context;
	SSL *ssl;
	const char *input; /* what is left of the lower transport's delivery */
	size_t input_length;
	struct record_batch *batch; /* during a long write */
	struct buffer early;        /* written before the handshake ended */

	char *subject; /* made when it is first asked for */
	bool established, paused, shutting_down, broken, ended, closed;
	uv_idle_t reaper; /* never started: closing it frees the layer on the loop's next turn */
};

static int wire_read(BIO *wire, char *bytes, size_t capacity, size_t *length)
{
	struct tls *tls = BIO_get_data(wire);
	BIO_clear_retry_flags(wire);
	*length = capacity < tls->input_length ? capacity : tls->input_length;
	if (!*length) {
		BIO_set_retry_read(wire);
		return 0;
	}
	memcpy(bytes, tls->input, *length);
	tls->input += *length;
	tls->input_length -= *length;
	return 1;
}

/* Whether more bytes will follow these at once, so that they can share a packet. A session ticket can wait for the
 * reply to a request that came with the end of the handshake. */
static bool precedes_more(const struct tls *tls)
{
	if (tls->established)
		return tls->transport.more_follows || tls->shutting_down;
	return SSL_get_state(tls->ssl) == TLS_ST_SW_SESSION_TICKET && SSL_version(tls->ssl) == TLS1_3_VERSION &&
	       SSL_has_pending(tls->ssl);
}

static void send_down(struct tls *tls, const char *bytes, size_t length)
{
	tls->lower->more_follows = precedes_more(tls);
	tls->broken |= !transport_write(tls->lower, bytes, length);
	tls->lower->more_follows = false;
}

static void send_batch(struct tls *tls)
{
	if (tls->batch->length)
		send_down(tls, tls->batch->bytes, tls->batch->length);
	tls->batch->length = 0;
}

/* OpenSSL is never told that a write failed, since what the peer sent before it left must still be decrypted. */
static int wire_write(BIO *wire, const char *bytes, size_t length, size_t *written)
{
	struct tls *tls = BIO_get_data(wire);
	struct record_batch *batch = tls->batch;
	*written = length;
	if (batch && length > sizeof(batch->bytes) - batch->length)
		send_batch(tls);
	if (batch && length <= sizeof(batch->bytes)) {
		memcpy(batch->bytes + batch->length, bytes, length);
		batch->length += length;
	} else {
		send_down(tls, bytes, length);
	}
	return 1;
}

static long wire_control(BIO *wire, int command, long number, void *pointer)
{
	(void)wire, (void)number, (void)pointer;
	return command == BIO_CTRL_FLUSH;
}

BIO_METHOD *ps_tls_wire_method(void)
{
	BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "transport");
	if (method) {
		BIO_meth_set_read_ex(method, wire_read);
		BIO_meth_set_write_ex(method, wire_write);
		BIO_meth_set_ctrl(method, wire_control);
	}
	return method;
}

/* A failed write must be followed by `ended`. The peer answers this shutdown by closing, which brings that event. */
static void fail_write(struct tls *tls)
{
	ERR_clear_error();
	tls->broken = true;
	transport_shutdown(tls->lower);
}

static void send_records(struct tls *tls, const void *bytes, size_t length)
{
	size_t written;
	if (length && !tls->broken && !SSL_write_ex(tls->ssl, bytes, length, &written))
		fail_write(tls);
}

/* Small parts are copied together into one record. A long part fills whole records without being copied. */
static void encrypt_parts(struct tls *tls, const struct iovec *parts, size_t count)
{
	char record[RECORD_SIZE];
	size_t used = 0;
	struct record_batch batch;
	batch.length = 0;
	tls->batch = &batch;
	for (size_t i = 0; i < count; i++) {
		for (size_t done = 0, length; done < parts[i].iov_len; done += length) {
			const char *start = (const char *)parts[i].iov_base + done;
			const size_t left = parts[i].iov_len - done;
			if (!used && left >= RECORD_SIZE) {
				send_records(tls, start, length = left - left % RECORD_SIZE);
				continue;
			}
			length = left < sizeof(record) - used ? left : sizeof(record) - used;
			memcpy(record + used, start, length);
			used += length;
			if (used == sizeof(record)) {
				send_records(tls, record, used);
				used = 0;
			}
		}
	}
	send_records(tls, record, used);
	send_batch(tls);
	tls->batch = NULL;
}

static void queue_early(struct tls *tls, const struct iovec *part)
{
	if (tls->broken)
		return;
	buffer_append_bytes(&tls->early, part->iov_base, part->iov_len);
	if (tls->early.failed)
		fail_write(tls);
}

static bool tls_write(struct transport *transport, const struct iovec *parts, size_t count)
{
	struct tls *tls = (struct tls *)transport;
	if (!tls->established)
		for (size_t i = 0; i < count; i++)
			queue_early(tls, &parts[i]);
	else if (count == 1 && parts->iov_len <= RECORD_SIZE)
		send_records(tls, parts->iov_base, parts->iov_len);
	else
		encrypt_parts(tls, parts, count);
	return !tls->broken;
}

static size_t tls_queued(const struct transport *transport)
{
	const struct tls *tls = (const struct tls *)transport;
	return tls->early.length + transport_queued(tls->lower);
}

/* The handshake must read, whatever the owner wants. */
static void tls_pause(struct transport *transport, bool paused)
{
	struct tls *tls = (struct tls *)transport;
	tls->paused = paused;
	transport_pause(tls->lower, tls->ended || (paused && tls->established));
}

static void tls_shutdown(struct transport *transport)
{
	struct tls *tls = (struct tls *)transport;
	tls->shutting_down = true;
	if (!tls->established)
		return;
	if (!tls->broken && !(SSL_get_shutdown(tls->ssl) & SSL_SENT_SHUTDOWN) && SSL_shutdown(tls->ssl) < 0)
		ERR_clear_error();
	transport_shutdown(tls->lower);
}

static void on_closed(uv_handle_t *reaper)
{
	struct tls *tls = reaper->data;
	SSL_free(tls->ssl);
	free(tls->subject);
	ps_tls_context_release(tls->context);
	free(tls);
}

static void tls_close(struct transport *transport)
{
	struct tls *tls = (struct tls *)transport;
	tls->closed = true;
	ps_buffer_free(&tls->early);
	transport_close(tls->lower);
	uv_close((uv_handle_t *)&tls->reaper, on_closed);
}

static void on_drained(void *owner)
{
	struct tls *tls = owner;
	if (!tls->closed && !tls_queued(&tls->transport) && tls->transport.events->drained)
		tls->transport.events->drained(tls->transport.owner);
}

static void on_ended(void *owner, int error, const char *reason)
{
	struct tls *tls = owner;
	if (tls->ended || tls->closed)
		return;
	if (error == UV_EOF && !tls->established) {
		error = UV_ECONNRESET;
		reason = "the peer closed the connection during the TLS handshake";
	}
	tls->ended = true;
	tls->broken |= error != UV_EOF;
	ps_buffer_free(&tls->early);
	transport_pause(tls->lower, true);
	tls->transport.events->ended(tls->transport.owner, error, reason);
}

/* Ends the connection after an OpenSSL call that neither succeeded nor wants more input. */
static void end_by_openssl(struct tls *tls)
{
	if (SSL_get_error(tls->ssl, 0) == SSL_ERROR_ZERO_RETURN) {
		on_ended(tls, UV_EOF, uv_strerror(UV_EOF));
		return;
	}
	char reason[256];
	const long verdict = SSL_get_verify_mode(tls->ssl) ? SSL_get_verify_result(tls->ssl) : X509_V_OK;
	const char *cause = ps_tls_take_reason();
	if (verdict == X509_V_OK)
		snprintf(reason, sizeof(reason), "TLS failed: %s", cause);
	else
		snprintf(reason, sizeof(reason), "its TLS certificate is refused: %s",
		         X509_verify_cert_error_string(verdict));
	on_ended(tls, UV_EPROTO, reason);
}

static void run_handshake(void *owner)
{
	struct tls *tls = owner;
	if (SSL_do_handshake(tls->ssl) != 1) {
		if (!SSL_want_read(tls->ssl) || tls->input_length || ERR_peek_error())
			end_by_openssl(tls);
		return;
	}
	const bool wrote_early = tls->early.length;
	tls->established = true;
	send_records(tls, tls->early.bytes, tls->early.length);
	ps_buffer_free(&tls->early);
	tls_pause(&tls->transport, tls->paused);
	if (tls->shutting_down)
		tls_shutdown(&tls->transport);
	if (tls->transport.events->opened)
		tls->transport.events->opened(tls->transport.owner);
	if (wrote_early)
		on_drained(tls);
}

static bool has_input(const struct tls *tls)
{
	return !tls->ended && !tls->closed && (tls->input_length || SSL_has_pending(tls->ssl));
}

/* Returns: false once OpenSSL has no whole record left. */
static bool decrypt_record(struct tls *tls)
{
	char bytes[RECORD_SIZE];
	size_t length;
	if (SSL_read_ex(tls->ssl, bytes, sizeof(bytes), &length)) {
		tls->transport.events->received(tls->transport.owner, bytes, length);
		return true;
	}
	if (!SSL_want_read(tls->ssl))
		end_by_openssl(tls);
	return tls->input_length;
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	struct tls *tls = owner;
	tls->input = bytes;
	tls->input_length = length;
	if (!tls->established)
		run_handshake(tls);
	while (tls->established && has_input(tls) && decrypt_record(tls))
		;
	tls->input_length = 0;
}

static bool expect_host(SSL *ssl, const char *host)
{
	union address address;
	if (ps_address_from_ip(&address, host, 0)) /* RFC 6066 allows no address as a server name */
		return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host);
	char name[ADDRESS_HOST_SIZE];
	size_t length = strlen(host);
	length -= length && host[length - 1] == '.';
	if (!length || length >= sizeof(name)) /* an empty name would switch the check off */
		return false;
	memcpy(name, host, length);
	name[length] = '\0';
	SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	return SSL_set1_host(ssl, name) && SSL_set_tlsext_host_name(ssl, name);
}

/* `host` is NULL for a server. */
static int wrap(uv_loop_t *loop, struct tls_context *context, const char *host, struct transport **transport)
{
	static const struct transport_methods methods = { tls_write, tls_queued, tls_pause, tls_shutdown, tls_close };
	static const struct transport_events events = { run_handshake, on_received, on_drained, on_ended };
	struct tls *tls = calloc(1, sizeof(*tls));
	SSL *ssl = SSL_new(context->identities[0]);
	BIO *wire = BIO_new(context->wire);
	const int error = !tls || !ssl || !wire ? UV_ENOMEM : host && !expect_host(ssl, host) ? UV_EINVAL : 0;
	if (error) {
		ERR_clear_error();
		BIO_free(wire);
		SSL_free(ssl);
		free(tls);
		transport_close(*transport);
		*transport = NULL;
		return error;
	}
	BIO_set_data(wire, tls);
	BIO_set_init(wire, 1);
	SSL_set_bio(ssl, wire, wire);
	(host ? SSL_set_connect_state : SSL_set_accept_state)(ssl);
	atomic_fetch_add(&context->references, 1);
	*tls = (struct tls){ .transport.methods = &methods, .lower = *transport, .context = context, .ssl = ssl };
	uv_idle_init(loop, &tls->reaper);
	tls->reaper.data = tls;
	transport_own(tls->lower, &events, tls);
	*transport = &tls->transport;
	return 0;
}

int ps_tls_connect(uv_loop_t *loop, struct tls_context *context, const char *host, struct transport **transport)
{
	return wrap(loop, context, host, transport);
}

int ps_tls_accept(uv_loop_t *loop, struct tls_context *context, struct transport **transport)
{
	return wrap(loop, context, NULL, transport);
}

const char *ps_tls_peer_subject(struct transport *transport)
{
	struct tls *tls = (struct tls *)transport;
	const X509 *certificate = tls->established ? SSL_get0_peer_certificate(tls->ssl) : NULL;
	if (tls->subject || !certificate || SSL_get_verify_result(tls->ssl) != X509_V_OK)
		return tls->subject;
	BIO *text = BIO_new(BIO_s_mem());
	char *bytes;
	if (text && X509_NAME_print_ex(text, X509_get_subject_name(certificate), 0, XN_FLAG_RFC2253) > 0) {
		const long length = BIO_get_mem_data(text, &bytes);
		tls->subject = strndup(bytes, (size_t)length);
	}
	BIO_free(text);
	return tls->subject;
}
