-- Exact integers of any size that a limit needs. One below 2^50 is a plain number, so up to eight can be added or
-- subtracted with + and -; a sum that goes on growing passes through `checked`. The wide kind is loaded on first need.
local SMALL = 2 ^ 50

local numbers = {}
local wide -- while this is nil every number is plain, which spares asking for types

local function load_wide()
	wide = wide or require('wide')
	return wide
end

local function both_plain(a, b)
	return type(a) == 'number' and type(b) == 'number'
end

local function multiply(a, b)
	if not wide or both_plain(a, b) then
		local product = a * b
		if product < SMALL and product > -SMALL then
			return product
		end
	end
	return load_wide().multiply(a, b)
end

local function divide(a, b)
	if not wide or both_plain(a, b) then
		return (a - a % b) / b
	end
	return wide.divide(a, b)
end

local function less(a, b)
	if not wide then
		return a < b
	end
	return wide.less(a, b)
end

numbers.multiply, numbers.divide, numbers.less = multiply, divide, less

function numbers.checked(x)
	return multiply(x, 1)
end

function numbers.is_wide(x)
	return wide and type(x) == 'table'
end

-- Exact for a value below 2^53.
function numbers.plain(x)
	return wide and wide.nearest(x) or x
end

function numbers.divide_up(a, b)
	return a == 0 and 0 or divide(a - 1, b) + 1
end

function numbers.scale(value, numerator, denominator)
	return divide(multiply(value, numerator), denominator)
end

function numbers.least(a, b)
	return less(a, b) and a or b
end

function numbers.greatest(a, b)
	return less(a, b) and b or a
end

function numbers.excess(a, b)
	return less(b, a) and a - b or 0
end

local FORMATS = { '<I1', '<I2', '<I3', '<I4', '<I5', '<I6' }

-- As stored, a number is a count of bytes and then those bytes, lowest first. Returns: all from `position` on.
function numbers.read(text, position)
	local size = text:byte(position)
	if not size then
		return
	end
	local number = size == 0 and 0 or FORMATS[size] and struct.unpack(FORMATS[size], text, position + 1)
		or load_wide().from_bytes(text:sub(position + 1, position + size))
	return number, numbers.read(text, position + 1 + size)
end

function numbers.write(x)
	if x == 0 then
		return '\0'
	end
	local bytes = (numbers.is_wide(x) and wide.to_bytes(x) or struct.pack('<I7', x)):match('^.*%Z')
	return string.char(#bytes) .. bytes
end

return numbers
