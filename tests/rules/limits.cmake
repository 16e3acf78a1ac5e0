foreach(name IN ITEMS totals adjustments own_limits calendar)
  penstock_test(${name} LIBRARIES penstock_rules)
endforeach()
