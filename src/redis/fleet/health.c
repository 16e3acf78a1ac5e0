#include "redis/fleet/health.h"

#include "util/clock.h"

#define LOG_GAP_NS PENSTOCK_SECOND    /* between two messages of one kind */
#define LOG_REPEAT_NS PENSTOCK_MINUTE /* between two that are the same */

static void log_message(const struct health *health, const char *message)
{
	if (health->options.log)
		health->options.log(health->options.context, message);
}

static void log_throttled(const struct health *health, struct logged_message *last, const char *message, int64_t now_ns)
{
	const int64_t gap_ns = strcmp(last->text, message) == 0 ? LOG_REPEAT_NS : LOG_GAP_NS;
	if (*last->text && now_ns - last->at_ns < gap_ns)
		return;
	snprintf(last->text, sizeof last->text, "%s", message);
	last->at_ns = now_ns;
	log_message(health, message);
}

void ps_health_report(struct health *health, enum redis_severity severity, const char *message)
{
	const int64_t now_ns = system_monotonic_ns();
	pthread_mutex_lock(&health->lock);
	if (severity != REDIS_NOTICE) {
		health->healthy = false;
		health->problem_ns = now_ns;
	}
	if (severity != REDIS_FAULT || !health->opening)
		log_throttled(health, severity == REDIS_NOTICE ? &health->notice : &health->problem, message, now_ns);
	else if (!*health->opening->message)
		snprintf(health->opening->message, sizeof health->opening->message, "%s", message);
	pthread_mutex_unlock(&health->lock);
}

void ps_health_log(struct health *health, const char *format, ...)
{
	char message[256];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof message, format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized) */
	va_end(arguments);
	pthread_mutex_lock(&health->lock);
	log_message(health, message);
	pthread_mutex_unlock(&health->lock);
}

/* The script is the default, so starting with it is not logged. */
static void update_deciders(struct health *health, unsigned deciders)
{
	if (!deciders || deciders == health->deciders)
		return;
	if (deciders == REDIS_BY_MODULE)
		log_message(health, "Redis decides with Penstock's module");
	else if (deciders != REDIS_BY_SCRIPT)
		log_message(health,
		            "Redis decides with Penstock's module on some primaries, and with the script on others");
	else if (health->deciders)
		log_message(health, "Redis decides with the script, no longer with Penstock's module");
	health->deciders = deciders;
}

/* One primary may answer while another fails, so a heartbeat alone does not restore health. */
void ps_health_note_heartbeat(struct health *health, unsigned deciders)
{
	pthread_mutex_lock(&health->lock);
	if (!health->healthy &&
	    (!health->problem_ns || system_monotonic_ns() - health->problem_ns > health->recovery_ns)) {
		health->healthy = true;
		if (*health->problem.text)
			log_message(health, "Redis is answering again");
		*health->problem.text = 0;
	}
	update_deciders(health, deciders);
	pthread_mutex_unlock(&health->lock);
}

static void add_up(struct penstock_redis_stats *stats, const struct store_counters *counters)
{
	stats->calls += counters->calls;
	stats->decided += counters->decided;
	stats->refused_locally += counters->refused_locally;
	stats->failed += counters->failed;
	stats->answered_calls += counters->answered_calls;
	stats->call_duration_ns += counters->call_duration_ns;
}

void ps_health_add_counters(struct health *health, struct store_counters *counters)
{
	pthread_mutex_lock(&health->lock);
	list_append(&health->counters, &counters->link);
	pthread_mutex_unlock(&health->lock);
}

void ps_health_remove_counters(struct health *health, struct store_counters *counters)
{
	pthread_mutex_lock(&health->lock);
	link_remove(&counters->link);
	add_up(&health->of_freed_stores, counters);
	pthread_mutex_unlock(&health->lock);
}

struct penstock_redis_stats ps_health_stats(struct health *health)
{
	pthread_mutex_lock(&health->lock);
	struct penstock_redis_stats stats = health->of_freed_stores;
	LIST_FOR_EACH (struct store_counters, counters, &health->counters, link)
		add_up(&stats, counters);
	stats.healthy = health->healthy;
	stats.by_module = health->deciders & REDIS_BY_MODULE;
	stats.by_script = health->deciders & REDIS_BY_SCRIPT;
	pthread_mutex_unlock(&health->lock);
	return stats;
}
