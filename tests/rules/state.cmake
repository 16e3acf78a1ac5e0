penstock_test(reload LIBRARIES penstock_rules)
penstock_test(state LIBRARIES penstock_rules PkgConfig::SODIUM)
penstock_test(inline_limits LIBRARIES penstock_rules)
