#include "util/log.h"

struct logger ps_process_logger;

void ps_log_write(struct logger *logger, struct log_site *site, const char *rule, const char *format, ...)
{
	va_list values;
	va_start(values, format);
	if (logger->write)
		logger->write(logger, site, rule, format, values);
	va_end(values);
}
