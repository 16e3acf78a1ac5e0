#include "net/tls_context.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For TLS 1.2: forward secrecy and authenticated encryption only, which is all that TLS 1.3 has. */
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

const char *ps_tls_take_reason(void)
{
	const unsigned long error = ERR_peek_error();
	const char *reason =
	        ERR_SYSTEM_ERROR(error) ? uv_strerror(-ERR_GET_REASON(error)) : ERR_reason_error_string(error);
	ERR_clear_error();
	return reason ? reason : "unknown TLS error";
}

static bool cannot_use(const char *what, const char *path, char problem[TLS_PROBLEM_SIZE])
{
	const bool unreadable = ERR_SYSTEM_ERROR(ERR_peek_error());
	snprintf(problem, TLS_PROBLEM_SIZE, "cannot use %s as %s: %s%s", path, what, ps_tls_take_reason(),
	         unreadable ? "" : " (it must be PEM, without a password)");
	return false;
}

/* Without this OpenSSL would ask on the terminal. */
static int no_password(char *password, int size, int writing, void *data)
{
	(void)password, (void)size, (void)writing, (void)data;
	return -1;
}

static bool load_identity(SSL_CTX *ssl, const struct tls_identity *identity, char problem[TLS_PROBLEM_SIZE])
{
	const char *key = identity->key ? identity->key : identity->certificate;
	/* The key is loaded first: OpenSSL then drops it if the certificate is not its own, whatever their types, and
	 * the check below fails. */
	if (!SSL_CTX_use_PrivateKey_file(ssl, key, SSL_FILETYPE_PEM))
		return cannot_use("a private key", key, problem);
	if (!SSL_CTX_use_certificate_chain_file(ssl, identity->certificate))
		return cannot_use("a certificate", identity->certificate, problem);
	if (SSL_CTX_check_private_key(ssl))
		return true;
	ERR_clear_error();
	snprintf(problem, TLS_PROBLEM_SIZE, "the key in %s does not belong to the certificate in %s", key,
	         identity->certificate);
	return false;
}

static bool trust(SSL_CTX *ssl, const char *ca, char problem[TLS_PROBLEM_SIZE])
{
	if (!ca)
		return SSL_CTX_set_default_verify_paths(ssl) ||
		       cannot_use("authorities", "the system's store", problem);
	/* Whatever the file holds is trusted, an intermediate authority too. */
	X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ssl), X509_V_FLAG_PARTIAL_CHAIN);
	return SSL_CTX_load_verify_file(ssl, ca) || cannot_use("a list of authorities", ca, problem);
}

static SSL_CTX *new_ssl_context(const SSL_METHOD *method)
{
	SSL_CTX *ssl = SSL_CTX_new(method);
	if (!ssl || !SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION) || !SSL_CTX_set_cipher_list(ssl, CIPHERS)) {
		SSL_CTX_free(ssl);
		return NULL;
	}
	SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
	SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS); /* saves 34 KB for each idle connection */
	SSL_CTX_set_read_ahead(ssl, 1);
	SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF); /* tickets resume sessions, and need no memory here */
	SSL_CTX_set_num_tickets(ssl, 1);
	SSL_CTX_set_default_passwd_cb(ssl, no_password);
	return ssl;
}

static struct tls_context *new_context(const SSL_METHOD *method, size_t count, char problem[TLS_PROBLEM_SIZE])
{
	ERR_clear_error();
	struct tls_context *context = calloc(1, sizeof(*context) + count * sizeof(SSL_CTX *));
	if (context) {
		context->references = 1;
		context->protocol = "http/1.1";
		context->wire = ps_tls_wire_method();
		while (context->count < count && (context->identities[context->count] = new_ssl_context(method)))
			context->count++;
		if (context->wire && context->count == count)
			return context;
	}
	snprintf(problem, TLS_PROBLEM_SIZE, "cannot set up TLS: %s", ps_tls_take_reason());
	ps_tls_context_release(context);
	return NULL;
}

void ps_tls_context_release(struct tls_context *context)
{
	if (!context || atomic_fetch_sub(&context->references, 1) > 1)
		return;
	for (size_t i = 0; i < context->count; i++)
		SSL_CTX_free(context->identities[i]);
	BIO_meth_free(context->wire);
	free(context);
}

struct tls_context *ps_tls_client_context(const struct tls_client_options *options, char problem[TLS_PROBLEM_SIZE])
{
	struct tls_context *context = new_context(TLS_client_method(), 1, problem);
	if (!context)
		return NULL;
	SSL_CTX *ssl = context->identities[0];
	SSL_CTX_set_verify(ssl, options->skip_verification ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
	if (trust(ssl, options->ca, problem) &&
	    (!options->identity.certificate || load_identity(ssl, &options->identity, problem)))
		return context;
	ps_tls_context_release(context);
	return NULL;
}

static SSL_CTX *find_identity(const struct tls_context *context, const char *name, unsigned flags)
{
	for (size_t i = 0; i < context->count; i++)
		if (X509_check_host(SSL_CTX_get0_certificate(context->identities[i]), name, 0, flags, NULL) == 1)
			return context->identities[i];
	return NULL;
}

static int choose_identity(SSL *ssl, int *alert, void *context)
{
	const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
	if (!name)
		return SSL_TLSEXT_ERR_NOACK;
	SSL_CTX *identity = find_identity(context, name, X509_CHECK_FLAG_NO_WILDCARDS);
	if (!identity)
		identity = find_identity(context, name, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	if (!identity || SSL_set_SSL_CTX(ssl, identity))
		return SSL_TLSEXT_ERR_OK;
	*alert = SSL_AD_INTERNAL_ERROR;
	return SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* OpenSSL has checked the form of the list: each name follows its length. */
static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *length, const unsigned char *offered,
                           unsigned size, void *context)
{
	(void)ssl;
	const char *protocol = ((const struct tls_context *)context)->protocol;
	for (const unsigned char *name = offered; name < offered + size; name += 1 + *name) {
		if (*name == strlen(protocol) && !memcmp(name + 1, protocol, *name)) {
			*chosen = name + 1;
			*length = *name;
			return SSL_TLSEXT_ERR_OK;
		}
	}
	return SSL_TLSEXT_ERR_NOACK;
}

void ps_tls_context_set_alpn(struct tls_context *context, const char *protocol)
{
	context->protocol = protocol;
}

bool ps_tls_demands_certificate(const struct tls_context *context)
{
	return SSL_CTX_get_verify_mode(context->identities[0]) & SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
}

static bool ask_for_certificates(SSL_CTX *ssl, const struct tls_server_options *options, char problem[TLS_PROBLEM_SIZE])
{
	static const unsigned char session_scope[] = "penstock"; /* OpenSSL resumes no verified session without one */
	if (!trust(ssl, options->client_ca, problem))
		return false;
	SSL_CTX_set_client_CA_list(ssl, SSL_load_client_CA_file(options->client_ca));
	SSL_CTX_set_session_id_context(ssl, session_scope, sizeof(session_scope));
	SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | (options->client_may_have_none ? 0 : SSL_VERIFY_FAIL_IF_NO_PEER_CERT),
	                   NULL);
	return true;
}

struct tls_context *ps_tls_server_context(const struct tls_server_options *options, char problem[TLS_PROBLEM_SIZE])
{
	if (!options->identity_count) {
		snprintf(problem, TLS_PROBLEM_SIZE, "a TLS listener needs a certificate");
		return NULL;
	}
	struct tls_context *context = new_context(TLS_server_method(), options->identity_count, problem);
	for (size_t i = 0; context && i < context->count; i++) {
		SSL_CTX *ssl = context->identities[i];
		if (!load_identity(ssl, &options->identities[i], problem) ||
		    (options->client_ca && !ask_for_certificates(ssl, options, problem))) {
			ps_tls_context_release(context);
			return NULL;
		}
		if (!options->client_ca) /* or each handshake would search an empty store for the certificate's chain */
			SSL_CTX_set_mode(ssl, SSL_MODE_NO_AUTO_CHAIN);
		SSL_CTX_set_alpn_select_cb(ssl, choose_protocol, context);
		if (context->count > 1) {
			SSL_CTX_set_tlsext_servername_callback(ssl, choose_identity);
			SSL_CTX_set_tlsext_servername_arg(ssl, context);
		}
	}
	return context;
}
