penstock_test(reload LIBRARIES penstock_rules)
penstock_test(state LIBRARIES penstock_rules PkgConfig::SODIUM)
