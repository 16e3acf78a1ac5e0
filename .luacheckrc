std = 'lua51'
read_globals = { 'redis', 'struct', 'bit', 'KEYS', 'ARGV', 'layout', 'run' }
