foreach(name page refresh)
  penstock_embed_file(penstock_server room_${name}_html web/room/${name}.html)
endforeach()
