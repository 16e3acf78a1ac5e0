foreach(file page.html style.css dates.js refresh.js en.yaml zh.yaml)
  string(REPLACE . _ name ${file})
  penstock_embed_file(penstock_server pages_${name} web/pages/${file})
endforeach()
