/* Tests of failed allocations. A story is a function that uses the libraries. It is run twice for each allocation that
 * it makes: once with only that one failing, and once with all later ones failing too. */
#pragma once

#include "test.h"

#include <errno.h>
#include <stdbool.h>

/* Returns: how many allocations the story makes when none fails. */
size_t fail_each_allocation(void (*story)(void));

/* A teardown that prints which allocation had failed when a story did. */
int shortage_report_failure(void **state);

#define SHORTAGE_TEST(name) cmocka_unit_test_teardown(name, shortage_report_failure)

/* A step has reported the shortage, which must be real. No allocation fails for the rest of the story. */
void shortage_reported(const char *step);

/* For a step that may quietly do without what it could not get. */
void shortage_end(void);

/* Allocations between these two neither fail nor count. */
void shortage_pause(void);
void shortage_resume(void);

/* A step that fails must leave no trace, so it is simply taken again. */
#define AGAIN_IF(failed)                                                                                               \
	while (failed)                                                                                                 \
	shortage_reported(#failed)

#define MUST_SUCCEED(call)                                                                                             \
	for (int status_; (status_ = (call)); shortage_reported(#call))                                                \
	assert_int_equal(status_, -ENOMEM)
