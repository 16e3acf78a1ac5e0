/* TLS 1.2 and 1.3 as a layer over another transport. */
#pragma once

#include <uv.h>

#include "net/transport.h"

#define TLS_PROBLEM_SIZE 512

/* Certificates and trust, read once and shared by any number of threads. */
struct tls_context;

/* Paths of PEM files. */
struct tls_identity {
	const char *certificate; /* the certificate, then its chain */
	const char *key;         /* NULL: the key is in the certificate's file */
};

/* Zeroed, it verifies servers against the system's authorities. */
struct tls_client_options {
	const char *ca;               /* trust only the certificates in this file */
	struct tls_identity identity; /* optional: shown to a server that asks */
	bool skip_verification;
};

struct tls_server_options {
	/* Chosen by the name that a client asks for: an exact name, else a wildcard, else the first. */
	const struct tls_identity *identities;
	size_t identity_count;
	const char *client_ca;     /* clients need a certificate from an authority in this file */
	bool client_may_have_none; /* with client_ca: only a certificate that is shown must be good */
};

/* Both read their files, so they block. Returns: the context, or NULL with a sentence in `problem`. */
struct tls_context *ps_tls_client_context(const struct tls_client_options *options, char problem[TLS_PROBLEM_SIZE]);
struct tls_context *ps_tls_server_context(const struct tls_server_options *options, char problem[TLS_PROBLEM_SIZE]);
/* A server's context offers "http/1.1" by ALPN unless this names another protocol, such as "h2". Call it before the
 * context is used; the name must outlive it. */
void ps_tls_context_set_alpn(struct tls_context *context, const char *protocol);
/* Whether a server's context lets no client in without a good certificate. */
bool ps_tls_demands_certificate(const struct tls_context *context);
/* Connections that use the context keep it alive. Takes NULL. */
void ps_tls_context_release(struct tls_context *context);

/* Both replace *transport by a layer that owns it. The layer sends `opened` after the handshake and holds earlier
 * writes until then; a failed handshake is `ended` with UV_EPROTO and OpenSSL's reason. Deadlines are the caller's.
 * Only transport_shutdown() sends close_notify, and a peer that closes without one still ends with UV_EOF.
 * Returns: 0, or a libuv error, after which *transport is closed and NULL. */

/* `*transport` must still be connecting. `host` is the name or IP address that the certificate must hold. */
int ps_tls_connect(uv_loop_t *loop, struct tls_context *context, const char *host, struct transport **transport);
int ps_tls_accept(uv_loop_t *loop, struct tls_context *context, struct transport **transport);

/* `transport` must be a TLS layer. Returns: the subject of the peer's verified certificate, such as "CN=till-7,O=Shop",
 * in printable ASCII; it lasts as long as the layer. NULL if there is none. */
const char *ps_tls_peer_subject(struct transport *transport);
