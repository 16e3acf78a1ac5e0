/* Private to src/net: the inside of a TLS context, and what tls.c and tls_context.c need of each other. */
#pragma once

#include <openssl/ssl.h>
#include <stdatomic.h>

#include "net/tls.h"

struct tls_context {
	atomic_size_t references;
	BIO_METHOD *wire;
	const char *protocol; /* that a server offers by ALPN */
	size_t count;
	SSL_CTX *identities[]; /* a connection starts on the first */
};

/* Returns: a new BIO method that reads and writes through a layer's lower transport, or NULL. */
BIO_METHOD *ps_tls_wire_method(void);

/* Returns: the root cause of this thread's last OpenSSL failure, which is then forgotten. */
const char *ps_tls_take_reason(void);
