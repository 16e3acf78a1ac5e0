penstock_test(guards LIBRARIES penstock_rules)
penstock_test(guard_threads THREADED LIBRARIES penstock_rules)
penstock_test(queues LIBRARIES penstock_rules)
penstock_test(lockouts LIBRARIES penstock_rules)
