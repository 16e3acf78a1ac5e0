/* The decision log: an audit trail in JSON Lines. docs/decision-log.md describes its lines. */
#pragma once

#include "node/log/log_file.h"
#include "node/overrides/key_mask.h"
#include "rules/decision/observer.h"

/* Returns: false, with *error set, if it cannot be opened. */
bool ps_decision_log_open(const char *path, struct logger *logger, struct log_file **log, struct penstock_error *error);

/* Writes the lines for one caller. */
struct decision_writer {
	struct decision_observer observer;
	struct log_file *log;
	const struct key_policy *policy;
	const struct penstock_engine *engine;
	struct buffer line;
};

/* Makes the writer the caller's observer. Start zeroed. */
void ps_decision_writer_attach(struct decision_writer *writer, struct log_file *log, const struct key_policy *policy,
                               struct penstock_caller *caller);
void ps_decision_writer_free(struct decision_writer *writer);

/* What an operator has done. All but the name may be left out. */
struct logged_action {
	const char *name; /* the line's `event`, such as "top_up" */
	const char *who;
	const char *rule;
	const char *key; /* as from ps_key_show */
	const struct penstock_amount *amount, *remaining;
	const char *detail;
};

/* From any thread. With a NULL log it does nothing. */
void ps_decision_log_action(struct log_file *log, const struct logged_action *action);
