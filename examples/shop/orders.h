/* The shop's order storage, implemented by orders_memory.c or orders_postgres.c. Any thread may place an order. */
#ifndef SHOP_ORDERS_H
#define SHOP_ORDERS_H

#include <stdbool.h>

/* Returns: true on success. On failure it prints the reason to stderr and returns false. */
bool orders_open(void);

/* Returns: the order's number, or 0 if it cannot be placed now. */
unsigned long orders_place(const char *item);

#endif
