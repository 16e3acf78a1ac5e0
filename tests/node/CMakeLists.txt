penstock_test(call LIBRARIES penstock_node PkgConfig::SODIUM)
penstock_test(embedded THREADED LIBRARIES penstock_node)
penstock_test(key_mask LIBRARIES penstock_node)
penstock_test(timer LIBRARIES penstock_node)
