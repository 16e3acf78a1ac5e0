/* Orders in PostgreSQL, behind an adaptive concurrency limit and a breaker. libpq's PG* variables say where it is.
 * SHOP_UNGUARDED=1 turns off the limit and the breaker, to show what they are for. */
#include <libpq-fe.h>
#include <penstock/breaker.h>
#include <penstock/concurrency.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include "orders.h"

#define CONNECTIONS 32

static const char SETTINGS[] = "connect_timeout=2 options='-c statement_timeout=1s'";
static const char SCHEMA[] = "CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, item text, price bigint)";
/* The sum simulates pricing and fraud checks: it takes some milliseconds of the database's CPU. */
static const char ORDER[] = "INSERT INTO orders (item, price) "
                            "SELECT $1, sum(n % 7) FROM (SELECT generate_series(1, 100000) n) work RETURNING id";

static struct penstock_gate *gate;
static struct penstock_breaker *breaker;

static sem_t connections_free;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static PGconn *idle[CONNECTIONS];
static size_t idle_count;

static PGconn *take_connection(void)
{
	sem_wait(&connections_free);
	pthread_mutex_lock(&idle_lock);
	PGconn *connection = idle_count ? idle[--idle_count] : NULL;
	pthread_mutex_unlock(&idle_lock);
	return connection ? connection : PQconnectdb(SETTINGS);
}

static void return_connection(PGconn *connection)
{
	if (PQstatus(connection) == CONNECTION_OK) {
		pthread_mutex_lock(&idle_lock);
		idle[idle_count++] = connection;
		pthread_mutex_unlock(&idle_lock);
	} else {
		PQfinish(connection);
	}
	sem_post(&connections_free);
}

static unsigned long insert_order(const char *item)
{
	PGconn *connection = take_connection();
	PGresult *result = PQexecParams(connection, ORDER, 1, NULL, &item, NULL, NULL, 0);
	const unsigned long number = PQntuples(result) ? strtoul(PQgetvalue(result, 0, 0), NULL, 10) : 0;
	PQclear(result);
	return_connection(connection);
	return number;
}

unsigned long orders_place(const char *item)
{
	if (!gate)
		return insert_order(item);

	struct penstock_pass pass;
	struct penstock_permit permit = { 0 };
	enum penstock_result result = PENSTOCK_NO_RESULT;
	unsigned long number = 0;
	if (penstock_breaker_enter(breaker, &pass).verdict == PENSTOCK_ALLOW &&
	    penstock_gate_enter(gate, NULL, &permit)) {
		number = insert_order(item);
		result = number ? PENSTOCK_SUCCESS : PENSTOCK_FAILURE;
	}
	penstock_permit_release(&permit, result);
	penstock_pass_finish(&pass, result);
	return number;
}

static void log_change(void *context, const struct penstock_breaker_change *change)
{
	(void)context;
	fprintf(stderr, "shop: the database's breaker is %s: %s\n", penstock_breaker_state_name(change->to),
	        change->reason);
}

static bool open_guards(void)
{
	const struct penstock_gate_options limit = { .limit = PENSTOCK_AUTO, .max_limit = CONNECTIONS };
	const struct penstock_breaker_options failures = {
		.failure_ratio = 0.5, .window_calls = 10, .open_for_ns = PENSTOCK_SECOND, .changed = log_change
	};
	if (!penstock_gate_new(&limit, &gate) && !penstock_breaker_new(&failures, &breaker))
		return true;
	fputs("shop: out of memory\n", stderr);
	return false;
}

bool orders_open(void)
{
	sem_init(&connections_free, 0, CONNECTIONS);
	for (; idle_count < CONNECTIONS; idle_count++)
		idle[idle_count] = PQconnectdb(SETTINGS);
	PGconn *connection = take_connection();
	PGresult *result = PQexec(connection, SCHEMA);
	const bool is_ready = PQresultStatus(result) == PGRES_COMMAND_OK;
	if (!is_ready)
		fprintf(stderr, "shop: %s", PQerrorMessage(connection));
	PQclear(result);
	return_connection(connection);
	return is_ready && (getenv("SHOP_UNGUARDED") || open_guards());
}
