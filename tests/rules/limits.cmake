foreach(name IN ITEMS totals adjustments own_limits calendar long_windows)
  penstock_test(${name} LIBRARIES penstock_rules)
endforeach()
