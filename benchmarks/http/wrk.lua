-- Sends the raw requests in the files named as arguments, in turn, and prints the result as JSON.

local ffi = require("ffi")
ffi.cdef [[
  typedef struct { long seconds, microseconds; } moment;
  int gettimeofday(moment *, void *);
]]
local moment = ffi.new("moment")

local function now()
  ffi.C.gettimeofday(moment, nil)
  return tonumber(moment.seconds) + tonumber(moment.microseconds) / 1e6
end

local requests, sent, thread = {}, 0, nil

function setup(only)
  thread = only
end

function init(paths)
  for index, path in ipairs(paths) do
    local file = assert(io.open(path, "rb"))
    requests[index] = file:read("*a")
    file:close()
  end
  started = now()
end

-- A connection asks for its next request when a reply ends. Stopping the clock there, and not at
-- the end of the run, keeps a batch that is nearly finished from counting as idle time.
function request()
  sent, last_reply = sent + 1, now()
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"replies": %d, "seconds": %f, "failures": %d, "p50": %d, "p99": %d}',
    summary.requests,
    thread:get("last_reply") - thread:get("started"),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50),
    latency:percentile(99)
  ))
end
