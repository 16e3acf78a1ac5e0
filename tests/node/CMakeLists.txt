penstock_test(call LIBRARIES penstock_node PkgConfig::SODIUM)
