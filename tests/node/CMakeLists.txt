penstock_test(call LIBRARIES penstock_node PkgConfig::SODIUM)
penstock_test(embedded THREADED SOURCES ../redis/server.c LIBRARIES penstock_node PkgConfig::HIREDIS)
penstock_test(key_mask LIBRARIES penstock_node)
penstock_test(timer LIBRARIES penstock_node)
