-- Posts one body again and again. Every server ends its answer with the scores as raw float32,
-- which are compared with the expected ones. Arguments: the body's file, the scores' file.
local ffi = require("ffi")
local threads = {}

local function slurp(path) return io.open(path, "rb"):read("*a") end

function setup(thread) table.insert(threads, thread) end

function init(args)
  wrk.method, wrk.body, expected, wrong = "POST", slurp(args[1]), slurp(args[2]), 0
end

function response(status, _, body)
  if status ~= 200 or #body < #expected then wrong = wrong + 1 return end
  local got = ffi.cast("const float*", ffi.cast("const char*", body) + #body - #expected)
  local want = ffi.cast("const float*", ffi.cast("const char*", expected))
  for i = 0, #expected / 4 - 1 do
    if not (math.abs(got[i] - want[i]) <= 1e-3 * math.abs(want[i]) + 1e-7) then
      wrong = wrong + 1
      return
    end
  end
end

function done(summary, latency)
  local e = summary.errors
  print(string.format('{"rate": %f, "median_ms": %f, "wrong": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1000,
    threads[1]:get("wrong") + e.connect + e.read + e.write + e.timeout))
end
